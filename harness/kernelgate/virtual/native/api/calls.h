/* The wrapper around each call of the runtime API and the driver API.
 *
 * `host/exports.py` writes an ENTRY for each exported name. Every parameter in those two APIs is an
 * integer, a pointer or a struct of them, so forwarding 13 words forwards the arguments of any
 * call. cudaMemset3D needs the most: seven on the stack, after the six registers of x86-64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "code_places.h"

typedef uint64_t Word;
#define WORDS                                                                                     \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, \
      Word m

/* The traits of a Call. exports.toml explains all but the first two. */
enum {
  OF_RUNTIME = 1,
  PER_THREAD = 2,
  UNSAFE_IN_CAPTURE = 4,
  WORKS_AFTER_FORK = 8,
  STARTS_DRIVER = 16,
  NEEDS_CONTEXT = 32,
  MAKES_NO_CONTEXT = 64,
  WORKS_AFTER_FAULT = 128,
  CLEARS_LAST_ERROR = 256,
};

typedef struct {
  const char *name;
  int (*function)(WORDS);
  int traits;
  /* The function that replaces `function` in a dry run, or NULL. */
  int (*in_dry_run)(WORDS);
} Call;

/* A version of a driver function, as cuGetProcAddress knows it. `host/exports.py` writes the table,
 * in which the versions of a name ascend. Its last row has no name. */
typedef struct {
  const char *name, *symbol;
  int version;
} EntryPoint;
extern const EntryPoint ENTRY_POINTS[];

int make_call(WORDS, const Call *call, const void *caller);

/* Sets the check that precedes each UNSAFE_IN_CAPTURE call from now on. An error from the check
 * becomes the call's result. */
void set_unsafe_call_check(int (*check)(void));

/* Sets the two functions that each call starts and ends with from now on. `caller` is the address
 * that the call returns to, or else the same for all calls of one function. */
void set_call_brackets(void (*begin)(void), void (*end)(const void *caller));

#define ENTRY(symbol, name, function, traits, in_dry_run)                                        \
  int symbol(WORDS) {                                                                            \
    static const Call call = {name, function, traits, in_dry_run};                               \
    return make_call(a, b, c, d, e, f, g, h, i, j, k, l, m, &call, __builtin_return_address(0)); \
  }

/* cuBLAS and NCCL functions take more words than that, and have error codes of their own, so
 * they have no ENTRY. Each one that may be refused starts with NAMED_CALL instead. Where such calls
 * nest, a finding names the outermost. */
#define NAMED_CALL                              \
  static const Call named = {.name = __func__}; \
  const Call *outer __attribute__((cleanup(leave_call), unused)) = enter_call(&named)
const Call *enter_call(const Call *call);
void leave_call(const Call **outer);

/* These functions describe the API call that this thread is in. */
bool is_in_call(void);
const char *current_call(void);
bool null_stream_is_per_thread(void);
bool is_runtime_call(void);

/* Returns the place of the current API call, with its name and its native stack. Outside any call,
 * as in aten's ops, the place has `name` and only Python's line. */
CodePlace *place_of_call(const char *name);

/* Refuses the current call, with a finding of this kind, unless two of its handles belong to one
 * device. This function calls Python, so the lock must not be held. */
int check_same_device(Misuse kind, int own, int other);

void start_driver(void);
/* Does what the traits of most calls do, for a call that checks its arguments first: gets or needs
 * a context, and returns a noticed fault. */
int require_context(void);
/* Gives the thread a context if the current call is the runtime's. */
void ensure_runtime_context(void);
/* Starts the driver, as the runtime does at its first call, and returns a cudaError_t. Starting
 * fails in a child that was forked after the driver had started. */
int start_runtime(void);

/* Does what any library does that calls the runtime: starts the driver, and gets a context. */
void kernelgate_use_runtime(void);

/* Reports the current call as refused, in a finding with this `code`, and returns `error`. This
 * function calls Python, so the lock must not be held. */
int refuse(int error, const char *code, const char *reason);
