/* The rules that hold for every call: starting, forks, contexts, faults, unsafe calls in a
 * capture, and the last error. */
#include "calls.h"

#include <pthread.h>

#include "callers.h"
#include "contexts.h"
#include "dry_runs.h"
#include "errors.h"
#include "hook.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

static __thread const Call *current;
/* The current call's place once it has been asked for, since a call may access many rows. */
static __thread CodePlace *place_of_current;
static bool driver_has_started, runtime_has_started, driver_is_lost;

static int (*_Atomic unsafe_call_check)(void);

void set_unsafe_call_check(int (*check)(void)) { unsafe_call_check = check; }

/* Another library's constructor may make a call before these are set. */
static void (*begin_call)(void), (*end_call)(const void *caller);

void set_call_brackets(void (*begin)(void), void (*end)(const void *caller)) {
  begin_call = begin;
  end_call = end;
}

static void lose_driver(void) { driver_is_lost = driver_has_started; }

__attribute__((constructor)) static void register_fork_handlers(void) {
  pthread_atfork(NULL, NULL, lose_driver);
}

bool is_in_call(void) { return current; }
const char *current_call(void) { return current ? current->name : "A call"; }
bool null_stream_is_per_thread(void) { return current && current->traits & PER_THREAD; }
bool is_runtime_call(void) { return current && current->traits & OF_RUNTIME; }

CodePlace *place_of_call(const char *name) {
  if (!current) return current_place(name);
  if (!place_of_current) place_of_current = with_stack(current_place(current->name), NULL);
  return hold_place(place_of_current);
}

static void return_to(const Call *outer, const void *caller) {
  if (end_call) end_call(caller);
  release_place(place_of_current);
  place_of_current = NULL;
  current = outer;
}

const Call *enter_call(const Call *call) {
  const Call *outer = current;
  if (!outer || outer->function) current = call;
  kernelgate_use_runtime();
  if (begin_call) begin_call();
  return outer;
}

void leave_call(const Call **outer) { return_to(*outer, current); }

void start_driver(void) { driver_has_started = true; }

int start_runtime(void) {
  if (!driver_is_lost) driver_has_started = runtime_has_started = true;
  return runtime_has_started ? cudaSuccess : cudaErrorInitializationError;
}

void kernelgate_use_runtime(void) {
  if (!start_runtime()) ensure_context();
}

int refuse(int error, const char *code, const char *reason) {
  static const char *const ctypes[] = {"libffi", NULL};
  AUTO_FREE char *library = calling_library(ctypes, NULL);
  SiteBuffer buffer;
  Refused event = {
      .call = current_call(),
      .library = library,
      .error = error,
      .code = code,
      .reason = reason,
      .site = locate(HOOK_LOCATE, 0, &buffer),
  };
  tell_refused(event, WAIT);
  return error;
}

int check_same_device(Misuse kind, int own, int other) {
  if (own == other) return CUDA_SUCCESS;
  Misused message = {kind, CUDA_ERROR_INVALID_HANDLE, .own.device = own, .other.device = other};
  return report_misuse_here(message, current_call());
}

/* The runtime has its own error for a context that another thread has destroyed. */
static int use_context(void) {
  if (!is_runtime_call()) return check_context();
  ensure_context();
  return check_context() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

void ensure_runtime_context(void) {
  if (is_runtime_call()) ensure_context();
}

int require_context(void) { return use_context() ?: current_fault(); }

static int check_state(int traits) {
  /* cuInit starts the driver itself, unless it refuses its flags. */
  if (!driver_has_started && !(traits & STARTS_DRIVER)) return CUDA_ERROR_NOT_INITIALIZED;
  bool makes_context = traits & OF_RUNTIME && !(traits & MAKES_NO_CONTEXT);
  int code = makes_context ? use_context() : CUDA_SUCCESS;
  if (!code && traits & NEEDS_CONTEXT) code = check_context();
  return code || traits & WORKS_AFTER_FAULT ? code : current_fault();
}

static int admit(const Call *call) {
  if (is_inside_real_runtime()) return CUDA_SUCCESS;
  bool remembers = call->traits & OF_RUNTIME && !start_runtime() && call->traits & WORKS_AFTER_FORK;
  if (driver_is_lost && !remembers) {
    return refuse(CUDA_ERROR_NOT_INITIALIZED, "cuda-after-fork",
                  "is called in a process that was forked after its parent had used CUDA");
  }
  int code = check_state(call->traits);
  if (code) return code;
  return call->traits & UNSAFE_IN_CAPTURE && unsafe_call_check ? unsafe_call_check() : CUDA_SUCCESS;
}

int make_call(WORDS, const Call *call, const void *caller) {
  int (*function)(WORDS) = call->in_dry_run && is_dry_run() ? call->in_dry_run : call->function;
  /* Calls can nest: a call may run Python or a callback, which may make another call. */
  const Call *outer = current;
  current = call;
  if (begin_call) begin_call();
  int code = admit(call);
  if (!code) code = function(a, b, c, d, e, f, g, h, i, j, k, l, m);
  return_to(outer, caller);
  if (!code && call->traits & CLEARS_LAST_ERROR) clear_last_runtime_error();
  return call->traits & OF_RUNTIME ? runtime_result(code) : code;
}
