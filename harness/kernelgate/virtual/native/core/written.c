/* The bytes of each storage that anything has written. */
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "storages.h"
#include "support.h"

/* The emulator reads and writes a little past a storage's last bit. */
enum { SPARE_BYTES = 16, BITMAP_ALIGNMENT = 32 };

static uint64_t end_of(Region region) { return region.start + region.size; }

uint64_t bitmap_start(const Held *held) { return held->exact.start & -(uint64_t)BITMAP_ALIGNMENT; }

size_t bitmap_size(const Held *held) {
  return (end_of(held->exact) - bitmap_start(held)) / 8 + SPARE_BYTES;
}

static void set_bits(uint8_t *bits, uint64_t from, uint64_t to) {
  for (; from < to && from % 8; from++) bits[from / 8] |= 1 << from % 8;
  for (; from < to && to % 8; to--) bits[(to - 1) / 8] |= 1 << (to - 1) % 8;
  memset(bits + from / 8, 0xFF, (to - from) / 8);
}

static void write_all(Held *held) {
  discard(held->written);
  held->written = NULL;
  held->is_written = true;
}

/* The bits on either side of the storage are set. */
static bool add_bitmap(Held *held) {
  uint64_t start = bitmap_start(held);
  held->written = calloc(bitmap_size(held), 1);
  if (!held->written) {
    report_internal_error("keep track of unwritten bytes, for lack of memory");
    write_all(held);
    return false;
  }
  set_bits(held->written, 0, held->exact.start - start);
  set_bits(held->written, end_of(held->exact) - start, 8 * bitmap_size(held));
  return true;
}

uint8_t *written_bits(Held *held) {
  if (held->is_written || (!held->written && !add_bitmap(held))) return NULL;
  size_t size = bitmap_size(held);
  const uint64_t all = UINT64_MAX;
  while (held->full + sizeof all <= size && !memcmp(held->written + held->full, &all, sizeof all))
    held->full += sizeof all;
  if (held->full + sizeof all > size) write_all(held);
  return held->written;
}

/* The part of a region that lies within the storage. */
static Region part_in(const Held *held, Region region) {
  uint64_t from = region.start > held->exact.start ? region.start : held->exact.start;
  uint64_t to = end_of(region) < end_of(held->exact) ? end_of(region) : end_of(held->exact);
  return (Region){from, from < to ? to - from : 0};
}

void note_written(Region region) {
  LOCKED;
  for (Held *held = storage_after(region.start);
       region.size && held && held->block.start < end_of(region);
       held = storage_after(end_of(held->block))) {
    Region part = part_in(held, region);
    if (part.size == held->exact.size) write_all(held);
    if (part.size && written_bits(held))
      set_bits(held->written, part.start - bitmap_start(held), end_of(part) - bitmap_start(held));
  }
}
