/* The bytes of each storage that anything has written. */
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "storages.h"
#include "support.h"
#include "vmm.h"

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
  drop_copy(held);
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
  if (held->lent && held->lent == running_period()) return held->written;
  held->lent = running_period();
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

void stop_following(Region region) {
  LOCKED;
  Held *held = storage_holding(region.start);
  if (held) held->is_followed = false;
}

bool can_unwrite(const Held *held) {
  const Mapping *mapping = mapping_in(held->block);
  return held->is_followed && !kernelgate_captures &&
         !(mapping && mapping->block->header->is_shared);
}

uint8_t *bits_to_clear(Held *held) {
  if (!held->written && !add_bitmap(held)) return NULL;
  if (held->is_written) memset(held->written, 0xFF, bitmap_size(held));
  held->is_written = false;
  held->full = 0;
  held->lent = running_period();
  return held->written;
}

/* Whether these bytes of the storage are all written, or with false all unwritten. */
static bool are_all(bool written, Held *held, Region part) {
  const uint8_t *bits = written_bits(held);
  uint64_t at = part.start - bitmap_start(held), end = at + part.size;
  while (bits && at < end) {
    bool is_whole = at % 8 == 0 && end - at >= 8;
    uint8_t own = is_whole ? 0xFF : 1 << at % 8;
    if ((bits[at / 8] & own) != (written ? own : 0)) return false;
    at += is_whole ? 8 : 1;
  }
  return bits || written;
}

bool holds_nothing(Held *held) { return are_all(false, held, held->exact); }

static void move_bit(uint8_t *to, uint64_t target, const uint8_t *from, uint64_t source) {
  uint8_t bit = from[source / 8] >> source % 8 & 1;
  to[target / 8] = (to[target / 8] & ~(1 << target % 8)) | bit << target % 8;
}

/* The two runs of bits may overlap. */
static void move_bits(uint8_t *to, uint64_t target, const uint8_t *from, uint64_t source,
                      uint64_t count) {
  if ((target | source | count) % 8 == 0) {
    memmove(to + target / 8, from + source / 8, count / 8);
    return;
  }
  for (uint64_t step = 0; step < count; step++) {
    uint64_t at = target > source ? count - 1 - step : step;
    move_bit(to, target + at, from, source + at);
  }
}

static Held *storage_with_all(Region region) {
  Held *held = storage_holding(region.start);
  return held && part_in(held, region).size == region.size ? held : NULL;
}

void copy_written(uint64_t to, uint64_t from, uint64_t size) {
  LOCKED;
  Held *source = storage_with_all((Region){from, size});
  Held *target = storage_with_all((Region){to, size});
  bool carries =
      source && target && can_unwrite(target) && !are_all(true, source, (Region){from, size});
  uint8_t *bits = carries ? bits_to_clear(target) : NULL;
  if (!bits) return note_written((Region){to, size});
  move_bits(bits, to - bitmap_start(target), source->written, from - bitmap_start(source), size);
  inherit_copy(target, source);
}
