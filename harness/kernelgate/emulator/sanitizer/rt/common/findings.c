/* Findings: the faults that a launch continues past.

   One fault tends to cause others. A missing barrier is a race, and also makes a thread read too
   early. So a launch keeps only the findings of the kind that comes first in ExitReason. */
#include "findings.h"
#include "state.h"

bool is_new_finding(const Run *run, ExitReason kind, uint32_t number) {
  const GridResult *result = run->result;
  uint32_t count = result->finding_count;
  if (!count || kind != result->findings->kind) return !count || kind < result->findings->kind;
  for (uint32_t at = 0; at < count; at++) {
    if (result->findings[at].actor.instruction == number) return false;
  }
  return count < MAX_FINDINGS;
}

void add_finding(Run *run, const Fault *fault) {
  GridResult *result = run->result;
  pthread_mutex_lock(&run->sanitizer->lock);
  if (is_new_finding(run, fault->kind, fault->actor.instruction)) {
    if (result->finding_count && fault->kind != result->findings->kind) result->finding_count = 0;
    result->findings[result->finding_count++] = *fault;
  }
  pthread_mutex_unlock(&run->sanitizer->lock);
}

void locate_fault(Fault *fault, const Run *run, const Access *access, const Shadow *shadow,
                  uint64_t offset) {
  fault->is_shared = shadow->is_shared;
  fault->accessed = (Region){shadow->is_shared ? offset : shadow->base + offset, access->size};
  if (shadow->is_shared) return;
  fault->storage = shadow->region;
  for (const Root *root = access->roots; root && root->offset >= 0; root++) {
    if (holds(shadow->region, parameter_at(run, root->offset), 1)) fault->parameter = root->offset;
  }
}
