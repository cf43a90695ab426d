/* All blocks of a process lie in one sparse file, so that they cost one descriptor. */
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

static Block *block_at(int file, off_t offset) {
  void *header = mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  Block block = {.header = header, .file = file, .offset = offset, .users = 1};
  return header == MAP_FAILED ? NULL : duplicate(&block, sizeof block);
}

Block *new_block(size_t size) {
  static off_t end;
  LOCKED;
  if (own_file < 0) own_file = memfd_create("kernelgate-device-memory", MFD_CLOEXEC);
  off_t offset = end;
  end += page_size() + whole_pages(size);
  Block *block = ftruncate(own_file, end) ? NULL : block_at(own_file, offset);
  if (block) *block->header = (BlockHeader){.magic = MAGIC, .size = size};
  return block;
}

Block *open_block(int file, off_t offset) {
  uint64_t magic = 0;
  bool is_one = pread(file, &magic, sizeof magic, offset) == sizeof magic && magic == MAGIC;
  Block *block = is_one ? block_at(file, offset) : NULL;
  if (block) {
    block->outlives = true;
  } else if (file >= 0) {
    close(file);
  }
  return block;
}

int reopen_file(pid_t pid, int file) {
  AUTO_FREE char *path = format_text("/proc/%d/fd/%d", pid, file);
  return open(path, O_RDWR | O_CLOEXEC);
}

void release_block(Block *block) {
  LOCKED;
  if (--block->users) return;
  size_t size = page_size() + whole_pages(block->header->size);
  munmap(block->header, page_size());
  if (!block->outlives)
    fallocate(block->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block->offset, size);
  if (block->file != own_file) close(block->file);
  give_back_memory(block->device, block->counted);
  free(block);
}
