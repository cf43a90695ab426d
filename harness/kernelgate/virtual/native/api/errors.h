/* The errors that outlast a call, and the calls that the virtual GPU does not model. */
#pragma once

#include <stdbool.h>

/* api/errors.c */

/* Keeps an error for cudaGetLastError, and returns it. The driver keeps none. */
int runtime_result(int code);
int last_runtime_error(void);
void clear_last_runtime_error(void);

/* A kernel that faults is noticed at the next synchronisation. From then on, all work fails. */
void note_trap_error(int code);
bool has_kernel_died(void);
int notice_fault(void);
int current_fault(void);

/* Forgets all of the above. */
void kernelgate_recover(void);

/* api/gaps.c. These call Python, so the lock must not be held. */

void report_gap(const char *name);
/* For a failure of kernelgate's own, such as a check that could not be set up. `what` follows the
 * words "kernelgate failed to". This one does not call Python, so the lock may be held. */
void report_internal_error(const char *what);
/* For a kernel or variable whose fatbin went to another runtime, or that was built with --fast. */
void report_unregistered(void);

/* Each reports a gap, and returns its library's "not supported". */
int unmodelled_in_runtime(const char *name);
int unmodelled_in_driver(const char *name);
int unmodelled_in_nvml(const char *name);
int unmodelled_in_cublas(const char *name);
int unmodelled_in_nccl(const char *name);
