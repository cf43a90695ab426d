/* The driver: what a copy without "Async" in its name waits for.
 *
 * The rules are those of CUDA's "API synchronization behavior", and an H200 keeps to them. */
#include "allocations.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"

static bool is_on_device(const void *address) {
  return allocation_at(address).type == cudaMemoryTypeDevice;
}

int copy_rows_and_wait(char *to, const char *from, Rows rows, int kind) {
  notice_fault();
  int code = copy_rows(to, from, rows, kind, NULL);
  bool involves_host = rows.width && rows.count && !(is_on_device(to) && is_on_device(from));
  if (!code && involves_host) kernelgate_wait_for(NULL);
  return code;
}
