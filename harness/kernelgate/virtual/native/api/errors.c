/* The errors that outlast a call: the runtime's last error, and a kernel's sticky fault. */
#include "errors.h"

#include "messages.h"
#include "nvidia.h"

static __thread int last_error;
static int unnoticed_fault, fault;

int runtime_result(int code) {
  if (code) last_error = code;
  return code;
}

int last_runtime_error(void) { return last_error; }
void clear_last_runtime_error(void) { last_error = cudaSuccess; }

void note_trap_error(int code) {
  if (!unnoticed_fault) unnoticed_fault = code;
}

bool has_kernel_died(void) { return unnoticed_fault; }

int notice_fault(void) {
  if (unnoticed_fault && !fault) tell_noticed(GO_ON);
  fault = unnoticed_fault;
  return fault;
}

int current_fault(void) { return fault; }

void kernelgate_recover(void) { unnoticed_fault = fault = last_error = cudaSuccess; }
