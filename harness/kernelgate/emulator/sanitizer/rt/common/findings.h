/* Findings: the faults that a launch continues past. */
#pragma once

#include "shadows.h"

/* Returns whether a finding of this kind at this instruction would be kept. */
bool is_new_finding(const Run *run, ExitReason kind, uint32_t number);
void add_finding(Run *run, const Fault *fault);
/* Fills in the memory that a fault is about. */
void locate_fault(Fault *fault, const Run *run, const Access *access, const Shadow *shadow,
                  uint64_t offset);
