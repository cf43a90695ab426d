/* One run of a kernel, and what follows from how it ends. */
#include <stdlib.h>
#include <time.h>

#include "errors.h"
#include "running.h"
#include "support.h"
#include "values.h"

/* A launch that has passed the budget this often in a row is not tried again. */
enum { MOST_ATTEMPTS = 3 };

static const int64_t SECOND = 1000000000;
static _Atomic int64_t time_spent;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

static int error_of(Ending ending) {
  if (ending == ENDING_ILLEGAL_ADDRESS) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (ending == ENDING_MISALIGNED_ADDRESS) return CUDA_ERROR_MISALIGNED_ADDRESS;
  if (ending == ENDING_DIVERGENCE || ending == ENDING_BAD_BOX)
    return CUDA_ERROR_ILLEGAL_INSTRUCTION;
  if (ending == ENDING_LEAK) return CUDA_ERROR_TENSOR_MEMORY_LEAK;
  if (ending == ENDING_HANG) return CUDA_ERROR_LAUNCH_TIMEOUT;
  return ending == ENDING_ASSERT ? CUDA_ERROR_ASSERT : CUDA_ERROR_LAUNCH_FAILED;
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
      .deed = fault->deed,
  };
}

/* `error` is zero for one that the kernel went on from. */
static void report_fault(const Launch *launch, const Fault *fault, int error) {
  SiteBuffer name;
  Faulted message = fault_message(fault);
  message.ruling = launch->ruling;
  message.code = launch->code->id;
  message.error = error;
  message.tensor = name_tensor(fault->is_shared ? 0 : fault->storage.start, &name);
  message.site = launch->site;
  tell_faulted(message, WAIT);
  if (error) note_kernel_death(error);
}

/* Whether what a run has found is the kernel's own doing. What a graph's inputs hold during its
 * capture means nothing, and nor do values that no kernel computed. */
static bool is_sound(const Reach *reach) {
  return reach->launch->code->fate == FATE_RAN && !reach->capture && !reach->met_unknown;
}

/* FATE_RAN if it is to be run. */
static Fate fate_before(const Launch *launch) {
  const Code *code = launch->code;
  if (has_kernel_died()) return FATE_AFTER_FAULT;
  /* The CPU's values are the better ones, where it has any. */
  if (!code->run || (code->fate != FATE_RAN && launch->cover != COVER_NONE)) return code->fate;
  if (launch->cover == COVER_NEEDED) return FATE_AFTER_UNRUN;
  if (!launch->has_arguments) return FATE_NO_ARGUMENTS;
  if (code->too_large == launch->ruling && code->attempts >= MOST_ATTEMPTS) return FATE_OVER_BUDGET;
  return code->seconds && time_spent > code->seconds * SECOND ? FATE_OUT_OF_TIME : FATE_RAN;
}

static Fate fate_after(const Launch *launch, const GridResult *result, const Reach *reach) {
  Code *code = launch->code;
  bool is_blamed = (result->finding_count || result->ending > ENDING_NO_MEMORY) &&
                   is_sound(reach) && !notify_python(HOOK_HAS_READ_UNKNOWN, 0);
  for (uint32_t at = 0; is_blamed && at < result->finding_count; at++) {
    report_fault(launch, &result->findings[at], CUDA_SUCCESS);
  }
  if (result->ending == ENDING_OVER_BUDGET && reach->met_unknown) return FATE_LARGE_AND_UNKNOWN;
  if (result->ending == ENDING_TOO_LARGE || result->ending == ENDING_OVER_BUDGET) {
    code->attempts = code->too_large == launch->ruling ? code->attempts + 1 : 1;
    code->too_large = launch->ruling;
    return FATE_OVER_BUDGET;
  }
  code->attempts = 0;
  if (result->ending == ENDING_LACKING) return FATE_LACKING;
  if (result->ending == ENDING_NO_MEMORY) return FATE_NO_MEMORY;
  if (result->ending == ENDING_DONE || code->fate != FATE_RAN || reach->capture) return code->fate;
  if (!is_blamed) return FATE_ON_UNKNOWN_VALUES;
  report_fault(launch, &result->fault, error_of(result->ending));
  return FATE_RAN;
}

static Fate emulate(const Launch *launch, Graph *capture, bool is_replay) {
  Grid grid = launch->grid;
  Reach reach = {launch, capture, is_replay, .stream = working_stream(), .budget = &grid.budget};
  GridResult result;
  grid.context = &reach;
  if (capture) grid.covered = NULL, grid.output = NULL;
  int64_t start = now();
  count_running(+1);
  launch->code->run(&grid, &result);
  count_running(-1);
  time_spent += now() - start;
  Fate fate = fate_after(launch, &result, &reach);
  leave_footprints(&reach, is_sound(&reach) && !result.finding_count);
  /* A kernel that has stopped halfway is not to blame for what it has left unwritten. */
  for (size_t at = 0; result.ending != ENDING_DONE && at < reach.written.count; at++) {
    note_written(reach.written.each[at]);
  }
  if (fate == FATE_RAN ? reach.met_unknown : launch->cover == COVER_NONE) {
    for (size_t at = 0; at < reach.written.count; at++) lose_values(reach.written.each[at]);
  }
  free(reach.written.each);
  return fate;
}

static void lose_outputs(const Launch *launch) {
  const Code *code = launch->code;
  if (!code->knows_parameters || !launch->has_arguments) {
    kernelgate_mark((Region){0, UINT64_MAX}, true);
    return;
  }
  for (const Parameter *each = code->parameters; each < code->parameters + code->parameter_count;
       each++) {
    if (each->may_write) lose_values_behind(launch->parameters + each->offset, each->size);
  }
  lose_variables(code->module);
}

Fate run_launch(const Launch *launch, Graph *capture, bool is_replay) {
  Fate fate = fate_before(launch);
  if (fate == FATE_RAN) fate = emulate(launch, capture, is_replay);
  if (fate == FATE_RAN || fate == FATE_AFTER_FAULT) return fate;
  if (launch->death && !capture) note_kernel_death(launch->death);
  if (launch->cover == COVER_NONE) lose_outputs(launch);
  return fate;
}
