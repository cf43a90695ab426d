/* Fills fresh device memory with a pattern, so that an output which nothing writes holds neither
 * zeros nor an earlier result.
 *
 * Every byte is 0xC7. That is a finite negative number in every float format: -3.75 in e4m3, -7.28
 * in fp16 and about -51,000 in bf16 and fp32. So padding times zero is zero and padding equals
 * itself, as they usually are on a GPU, and neither a conversion to fp16 nor an exponential
 * overflows. As a signed count, the pattern makes no loop run.
 *
 * A large range gets private mappings of one file that holds the pattern, and so costs the host
 * nothing until it is written. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "allocations.h"
#include "dry_runs.h"
#include "errors.h"
#include "storages.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

enum { PATTERN = 0xC7, FILE_SIZE = 1 << 24, WORTH_MAPPING = 1 << 20, SAMPLES = 16 };

static __thread bool is_suspended;

void kernelgate_suspend_pattern(bool suspends) { is_suspended = suspends; }

static bool repeats(uint8_t byte, const char *start, size_t size) {
  return (uint8_t)*start == byte && !memcmp(start, start + 1, size - 1);
}

/* Returns the file of FILE_SIZE bytes of the pattern, or -1. */
static int pattern_file(void) {
  static int file = -1;
  if (file >= 0) return file;
  char piece[1 << 14];
  memset(piece, PATTERN, sizeof piece);
  int made = memfd_create("kernelgate-fresh-memory", MFD_CLOEXEC);
  for (size_t at = 0; made >= 0 && at < FILE_SIZE; at += sizeof piece) {
    if (write(made, piece, sizeof piece) == sizeof piece) continue;
    close(made);
    return -1;
  }
  return file = made;
}

static bool map_over(char *start, size_t size, int file, off_t offset) {
  int flags = MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED | (file < 0 ? MAP_ANONYMOUS : 0);
  return mmap(start, size, PROT_READ | PROT_WRITE, flags, file, offset) != MAP_FAILED;
}

bool map_zeros_over(char *start, size_t size) { return map_over(start, size, -1, 0); }

/* An address always gets the same offset in the file, so that the kernel can merge mappings. */
static bool map_pattern_over(char *start, size_t size) {
  int file = pattern_file();
  while (file >= 0 && size) {
    size_t offset = (uintptr_t)start % FILE_SIZE;
    size_t piece = size < FILE_SIZE - offset ? size : FILE_SIZE - offset;
    if (!map_over(start, piece, file, offset)) return false;
    start += piece;
    size -= piece;
  }
  return file >= 0;
}

/* Returns whether a large range seems to have been written all over. Its pages then cost the host
 * already, and are quicker to overwrite than to replace. */
static bool is_resident(const char *start, size_t size) {
  enum { SAMPLE_SIZE = 256 };
  for (size_t at = 0; at < SAMPLES; at++) {
    const char *sample = start + (2 * at + 1) * (size / SAMPLES / 2);
    if (repeats(0, sample, SAMPLE_SIZE) || repeats(PATTERN, sample, SAMPLE_SIZE)) return false;
  }
  return true;
}

/* Saves most of the page faults of a range that is about to be written all over. */
static void prefer_huge_pages(char *start, size_t size) {
  enum { HUGE_PAGE = 1 << 21 };
  size_t head = -(uintptr_t)start % HUGE_PAGE;
  if (size >= head + HUGE_PAGE)
    madvise(start + head, (size - head) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void fill_fresh(char *start, size_t size) {
  /* What a dry run allocates is freed at once, or else gets the op's result. */
  if (is_suspended || is_dry_run()) return prefer_huge_pages(start, size);
  LOCKED;
  if (size < WORTH_MAPPING || is_resident(start, size)) {
    memset(start, PATTERN, size);
    return;
  }
  size_t head = -(uintptr_t)start % page_size();
  size_t pages = (size - head) / page_size() * page_size();
  if (mapping_in(region_at(start, size))) {
    /* The pages of a physical allocation cannot be replaced, so only its ends get the pattern. */
    clear_memory(start, size);
    head = WORTH_MAPPING / 2;
    pages = size - WORTH_MAPPING;
  } else if (!map_pattern_over(start + head, pages)) {
    report_internal_error("fill fresh device memory with its pattern");
  }
  memset(start, PATTERN, head);
  memset(start + head + pages, PATTERN, size - head - pages);
}

bool is_fresh(const char *start, size_t size) {
  return repeats(PATTERN, start, size) && !has_written_byte(region_at(start, size));
}

void clear_if_fresh(char *start, size_t size) {
  size_t end = size < sizeof(uint64_t) ? size : sizeof(uint64_t);
  if (is_fresh(start, end) && is_fresh(start + size - end, end)) clear_memory(start, size);
}
