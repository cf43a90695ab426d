/* What is done around each call of the runtime and the driver.
 *
 * `host/exports.py` writes an ENTRY for each exported name. Every parameter in those two APIs is
 * an integer, a pointer or a struct of them, so passing on a dozen words passes on any of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t Word;
#define WORDS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l

/* exports.toml explains the last two. */
enum { OF_RUNTIME = 1, PER_THREAD = 2, UNSAFE_IN_CAPTURE = 4, WORKS_AFTER_FORK = 8 };

typedef struct {
  const char *name;
  int (*function)(WORDS);
  int traits;
} Call;

int make_call(WORDS, const Call *call);

#define ENTRY(symbol, name, function, traits)                    \
  int symbol(WORDS) {                                            \
    static const Call call = {name, function, traits};           \
    return make_call(a, b, c, d, e, f, g, h, i, j, k, l, &call); \
  }

/* cuBLAS and NCCL take more than a dozen words, and have error codes of their own. So they have no
 * ENTRY. One that may be refused starts with this, and the outermost gives the finding its name. */
#define NAMED_CALL                              \
  static const Call named = {.name = __func__}; \
  const Call *outer __attribute__((cleanup(leave_call), unused)) = enter_call(&named)
const Call *enter_call(const Call *call);
void leave_call(const Call **outer);

/* Of the call that this thread is in. */
const char *current_call(void);
bool null_stream_is_per_thread(void);

/* The runtime starts the driver at its first call. That fails in a child which was forked after
 * the driver had started. */
int start_runtime(void);

/* Puts a refusal of the current call on record, as a finding with this code. It calls Python, so
 * the lock must not be held. Returns `error`. */
int refuse(int error, const char *code, const char *reason);
