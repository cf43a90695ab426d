/* Runs one launch of a kernel, and handles how the run ends. */
#include <stdlib.h>
#include <time.h>

#include "errors.h"
#include "protection.h"
#include "reaches.h"
#include "running.h"
#include "sampling.h"
#include "support.h"
#include "values.h"

/* A launch that has exceeded the budget this many times in a row is not tried again. */
enum { MAX_ATTEMPTS = 3 };

static const int64_t SECOND = 1000000000, MILLISECOND = 1000000;
static _Atomic int64_t time_spent;
/* The time that the running test has left, which `guest/time_limit.py` sets. */
_Atomic int64_t kernelgate_test_nanoseconds = INT64_MAX;

static int64_t time_on(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

/* Returns this thread's CPU time. A reading takes a system call, so it is kept for a millisecond.
 */
static int64_t thread_time(int64_t now) {
  static _Thread_local int64_t read_at, reading;
  if (now - read_at > MILLISECOND) {
    read_at = now;
    reading = time_on(CLOCK_THREAD_CPUTIME_ID);
  }
  return reading;
}

static int error_of(ExitReason exit_reason) {
  if (exit_reason == EXIT_ILLEGAL_ADDRESS) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (exit_reason == EXIT_MISALIGNED_ADDRESS) return CUDA_ERROR_MISALIGNED_ADDRESS;
  if (exit_reason == EXIT_DIVERGENCE || exit_reason == EXIT_BAD_BOX ||
      exit_reason == EXIT_FORBIDDEN)
    return CUDA_ERROR_ILLEGAL_INSTRUCTION;
  if (exit_reason == EXIT_LEAK) return CUDA_ERROR_TENSOR_MEMORY_LEAK;
  if (exit_reason == EXIT_HANG) return CUDA_ERROR_LAUNCH_TIMEOUT;
  return exit_reason == EXIT_ASSERT ? CUDA_ERROR_ASSERT : CUDA_ERROR_LAUNCH_FAILED;
}

static Culprit culprit_of(Actor actor) {
  const uint32_t *block = actor.block, *thread = actor.thread;
  return (Culprit){
      actor.instruction, {block[0], block[1], block[2]}, {thread[0], thread[1], thread[2]}};
}

Faulted fault_message(const Fault *fault) {
  return (Faulted){
      .kind = fault->kind,
      .actor = culprit_of(fault->actor),
      .other = culprit_of(fault->other),
      .parameter = fault->parameter,
      .is_shared = fault->is_shared,
      .accessed = {fault->accessed.start, fault->accessed.size},
      .storage = {fault->storage.start, fault->storage.size},
      .description = fault->description,
  };
}

/* Reports a fault to the device server. `error` is zero if the kernel went on after the fault. */
static void report_fault(const Launch *launch, const Fault *fault, int error) {
  SiteBuffer name;
  Faulted message = fault_message(fault);
  message.decision_id = launch->decision_id;
  message.variant_id = launch->variant->id;
  message.error = error;
  message.tensor = name_tensor(fault->is_shared ? 0 : fault->storage.start, &name);
  message.site = launch->site;
  tell_faulted(message, WAIT);
  if (error) note_trap_error(error);
}

/* Returns whether the run's findings are the kernel's own doing. The values of a graph's inputs
 * mean nothing during its capture, and nor do uncomputed values. */
static bool is_sound(const LaunchContext *launch_context) {
  return launch_context->launch->variant->status == LAUNCH_RAN && !launch_context->capture &&
         !launch_context->met_uncomputed;
}

/* Returns LAUNCH_RAN if the launch is to be run, or else the reason why not. */
static LaunchStatus status_before(const Launch *launch) {
  const KernelVariant *variant = launch->variant;
  if (has_kernel_died()) return LAUNCH_AFTER_FAULT;
  /* A CPU fallback gives better values than a variant whose launches do not count as run. */
  if (!variant->run || (variant->status != LAUNCH_RAN && launch->fallback != FALLBACK_NONE))
    return variant->status;
  if (launch->fallback == FALLBACK_NEEDED) return LAUNCH_AFTER_UNRUN;
  if (!launch->has_arguments) return LAUNCH_NO_ARGUMENTS;
  if (kernelgate_test_nanoseconds <= 0) return LAUNCH_TEST_TOO_LARGE;
  if (variant->too_large == launch->decision_id && variant->attempts >= MAX_ATTEMPTS)
    return LAUNCH_OVER_BUDGET;
  if (variant->too_large_and_uncomputed == launch->decision_id && points_to_uncomputed(launch))
    return LAUNCH_LARGE_AND_UNCOMPUTED;
  return variant->seconds && time_spent > variant->seconds * SECOND ? LAUNCH_OUT_OF_TIME
                                                                    : LAUNCH_RAN;
}

static LaunchStatus status_after(const Launch *launch, const GridResult *result,
                                 const LaunchContext *launch_context) {
  KernelVariant *variant = launch->variant;
  bool is_blamed = (result->finding_count || result->exit_reason > EXIT_NO_MEMORY) &&
                   is_sound(launch_context) && !kernelgate_has_read_uncomputed;
  for (uint32_t at = 0; is_blamed && at < result->finding_count; at++) {
    report_fault(launch, &result->findings[at], CUDA_SUCCESS);
  }
  if (result->exit_reason == EXIT_OVER_BUDGET && launch_context->met_uncomputed) {
    variant->too_large_and_uncomputed = launch->decision_id;
    return LAUNCH_LARGE_AND_UNCOMPUTED;
  }
  if (result->exit_reason == EXIT_TOO_LARGE || result->exit_reason == EXIT_OVER_BUDGET) {
    variant->attempts = variant->too_large == launch->decision_id ? variant->attempts + 1 : 1;
    variant->too_large = launch->decision_id;
    return LAUNCH_OVER_BUDGET;
  }
  variant->attempts = 0;
  if (result->exit_reason == EXIT_LACKING) return LAUNCH_LACKING;
  if (result->exit_reason == EXIT_NO_MEMORY) return LAUNCH_NO_MEMORY;
  if (result->exit_reason == EXIT_DONE || variant->status != LAUNCH_RAN || launch_context->capture)
    return variant->status;
  if (!is_blamed) return LAUNCH_ON_UNCOMPUTED_VALUES;
  report_fault(launch, &result->fault, error_of(result->exit_reason));
  return LAUNCH_RAN;
}

/* To the emulator, memory that the launch's device may not access is in no allocation. */
static void explain_denial(GridResult *result, const char *denial) {
  if (!denial || result->exit_reason != EXIT_ILLEGAL_ADDRESS) return;
  snprintf(result->fault.description, sizeof result->fault.description, "%s", denial);
}

static LaunchStatus emulate(const Launch *launch, Capture *capture, bool is_replay) {
  Grid grid = launch->grid;
  AccessedRegions accessed;
  accessed.count = 0;
  LaunchContext launch_context = {
      .launch = launch,
      .capture = capture,
      .is_replay = is_replay,
      .stream = working_stream(),
      .budget = &grid.budget,
      .accessed = &accessed,
  };
  if (capture && skip_captured_product(launch, capture)) return launch->variant->status;
  if (skip_repeat(&launch_context)) {
    leave_footprints(&launch_context, true);
    return LAUNCH_RAN;
  }
  GridResult result;
  grid.context = &launch_context;
  if (capture) {
    grid.covered = NULL;
    grid.output = NULL;
  }
  int64_t start = time_on(CLOCK_MONOTONIC), used_before = thread_time(start);
  count_running(+1);
  run_grid(launch, &grid, &result);
  count_running(-1);
  int64_t end = time_on(CLOCK_MONOTONIC);
  time_spent += end - start;
  kernelgate_test_nanoseconds -= thread_time(end) - used_before;
  explain_denial(&result, launch_context.denial);
  LaunchStatus status = status_after(launch, &result, &launch_context);
  bool is_clean = is_sound(&launch_context) && !result.finding_count;
  note_run(&launch_context, &result, is_clean && result.exit_reason == EXIT_DONE);
  if (result.exit_reason == EXIT_DONE && status == LAUNCH_RAN) {
    if (capture) note_captured_run(&launch_context);
    if (launch_context.met_uncomputed) note_uncomputed_run(&launch_context, &result);
  }
  leave_footprints(&launch_context, is_clean);
  /* A kernel that has stopped halfway is not to blame for what it has left uninitialised. */
  for (size_t at = 0; result.exit_reason != EXIT_DONE && at < launch_context.written.count; at++) {
    note_written(launch_context.written.each[at]);
  }
  bool leaves_uncomputed =
      status == LAUNCH_RAN ? launch_context.met_uncomputed : launch->fallback == FALLBACK_NONE;
  if (leaves_uncomputed) {
    for (size_t at = 0; at < launch_context.written.count; at++)
      mark_uncomputed(launch_context.written.each[at]);
  }
  note_launch_in_capture(launch, launch_context.reached);
  check_newer_tensors(launch, launch_context.newer_tensors);
  /* The host may poll what the kernel has written, and so wait for earlier copies with no call. */
  if (launch_context.wrote_for_host) kernelgate_forget_copies(0, UINT64_MAX);
  free(launch_context.written.each);
  free(launch_context.reached.each);
  free(launch_context.newer_tensors.each);
  free(launch_context.denial);
  return status;
}

static void mark_outputs_uncomputed(const Launch *launch) {
  const KernelVariant *variant = launch->variant;
  if (!variant->knows_parameters || !launch->has_arguments) {
    kernelgate_mark((Region){0, UINT64_MAX}, true);
    return;
  }
  for (const Parameter *each = variant->parameters;
       each < variant->parameters + variant->parameter_count; each++) {
    if (each->may_write) mark_uncomputed_behind(launch->parameters + each->offset, each->size);
  }
  mark_variables_uncomputed(variant->module);
}

LaunchStatus run_launch(const Launch *launch, Capture *capture, bool is_replay) {
  LaunchStatus status = status_before(launch);
  if (status == LAUNCH_RAN && skip_uncomputed_product(launch)) status = LAUNCH_LEFT_OUT;
  if (status == LAUNCH_RAN) {
    status = emulate(launch, capture, is_replay);
  } else {
    note_launch_in_capture(launch, (Reaches){0});
  }
  if (status == LAUNCH_RAN || status == LAUNCH_AFTER_FAULT || status == LAUNCH_LEFT_OUT)
    return status;
  if (launch->trap_error && !capture) note_trap_error(launch->trap_error);
  if (launch->fallback == FALLBACK_NONE) mark_outputs_uncomputed(launch);
  return status;
}
