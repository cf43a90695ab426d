/* Physical allocations. All those that a process creates lie in one sparse file, so that they cost
 * one file descriptor. */
#define _GNU_SOURCE
#include "vmm.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "allocations.h"
#include "support.h"

static const uint64_t MAGIC = 0x6b67626c6f636b31;
static int own_file = -1;

static PhysicalAllocation *physical_at(int file, off_t offset) {
  void *header = mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  PhysicalAllocation physical = {.header = header, .file = file, .offset = offset, .users = 1};
  return header == MAP_FAILED ? NULL : duplicate(&physical, sizeof physical);
}

PhysicalAllocation *new_physical(size_t size) {
  static off_t end;
  LOCKED;
  if (own_file < 0) own_file = memfd_create("kernelgate-device-memory", MFD_CLOEXEC);
  off_t offset = end;
  end += page_size() + whole_pages(size);
  PhysicalAllocation *physical = ftruncate(own_file, end) ? NULL : physical_at(own_file, offset);
  if (physical) *physical->header = (PhysicalHeader){.magic = MAGIC, .size = size};
  return physical;
}

PhysicalAllocation *open_physical(int file, off_t offset) {
  uint64_t magic = 0;
  bool is_one = pread(file, &magic, sizeof magic, offset) == sizeof magic && magic == MAGIC;
  PhysicalAllocation *physical = is_one ? physical_at(file, offset) : NULL;
  if (physical) {
    physical->outlives = true;
  } else if (file >= 0) {
    close(file);
  }
  return physical;
}

int reopen_file(pid_t pid, int file) {
  AUTO_FREE char *path = format_text("/proc/%d/fd/%d", pid, file);
  return open(path, O_RDWR | O_CLOEXEC);
}

void release_physical(PhysicalAllocation *physical) {
  LOCKED;
  if (--physical->users) return;
  size_t size = page_size() + whole_pages(physical->header->size);
  munmap(physical->header, page_size());
  if (!physical->outlives)
    fallocate(physical->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, physical->offset, size);
  if (physical->file != own_file) close(physical->file);
  give_back_memory(physical->device, physical->counted);
  free(physical);
}
