/* The errors that outlast a call, and the calls that the virtual GPU does not model. */
#pragma once

#include <stdbool.h>

/* api/errors.c */

/* Keeps an error for cudaGetLastError, and returns it. The driver API keeps no last error. */
int runtime_result(int code);
int last_runtime_error(void);
void clear_last_runtime_error(void);

/* A kernel's fault is noticed at the next synchronisation. From then on, all work fails. */
void note_trap_error(int code);
bool has_kernel_died(void);
int notice_fault(void);
int current_fault(void);

/* Clears the kernel fault, noticed or not, and this thread's last error. */
void kernelgate_recover(void);

/* api/gaps.c. A gap is something that the virtual GPU does not model. Reporting a gap calls Python,
 * so the lock must not be held. */

void report_gap(const char *name);
/* Reports a failure of kernelgate's own, such as a check that could not be set up. `what` follows
 * the words "kernelgate failed to". This function does not call Python, so the lock may be held. */
void report_internal_error(const char *what);
/* Reports a kernel or variable that was never registered, because its fatbin went to another
 * runtime or it was built with --fast. */
void report_unregistered(void);

/* Each of these functions reports a gap, and returns its library's "not supported" error. */
int unmodelled_in_runtime(const char *name);
int unmodelled_in_driver(const char *name);
int unmodelled_in_nvml(const char *name);
int unmodelled_in_cublas(const char *name);
int unmodelled_in_nccl(const char *name);
