/* The list of storages, and the bytes of each that anything has written. */
#include "storages.h"

#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "support.h"
#include "values.h"

/* The emulator reads and writes a little past a storage's last bit. */
enum { SPARE_BYTES = 16 };

/* In the same order. */
static Regions blocks;
static Held **storages;
static size_t room;

static int running;
static void **discarded;
static size_t discarded_count;

static uint64_t end_of(Region region) { return region.start + region.size; }

void discard(void *memory) {
  if (!running || !memory) return free(memory);
  discarded = realloc(discarded, ++discarded_count * sizeof *discarded);
  discarded[discarded_count - 1] = memory;
}

void count_running(int change) {
  LOCKED;
  running += change;
  while (!running && discarded_count) free(discarded[--discarded_count]);
}

Held *storage_after(uint64_t address) {
  size_t at = first_after(&blocks, address);
  return at < blocks.count ? storages[at] : NULL;
}

Held *storage_holding(uint64_t address) {
  Held *held = storage_after(address);
  return held && held->block.start <= address ? held : NULL;
}

void remove_storages(Region region) {
  while (overlaps(&blocks, region)) {
    size_t at = first_after(&blocks, region.start);
    Held *held = storages[at];
    cut_out(&blocks, held->block);
    memmove(storages + at, storages + at + 1, (blocks.count - at) * sizeof *storages);
    drop_footprints(held);
    discard(held->written);
    free(held);
  }
}

void add_storage(Region block, bool is_written) {
  static long last_id;
  if (!block.size) return;
  remove_storages(block);
  size_t at = first_after(&blocks, block.start);
  if (blocks.count == room) storages = realloc(storages, (room = 2 * room + 1) * sizeof *storages);
  memmove(storages + at + 1, storages + at, (blocks.count - at) * sizeof *storages);
  Held held = {.id = ++last_id, .block = block, .exact = block, .is_written = is_written};
  storages[at] = duplicate(&held, sizeof held);
  add_region(&blocks, block);
}

Region storage_at(uint64_t address) {
  LOCKED;
  Allocation allocation = allocation_at((const void *)address);
  uint64_t start = (uintptr_t)allocation.start, end = start + allocation.size;
  if (!allocation.size) return (Region){0};
  size_t at = first_after(&blocks, address);
  if (at < blocks.count) {
    if (blocks.each[at].start <= address) return blocks.each[at];
    if (blocks.each[at].start < end) end = blocks.each[at].start;
  }
  if (at && end_of(blocks.each[at - 1]) > start) start = end_of(blocks.each[at - 1]);
  return (Region){start, end - start};
}

size_t bitmap_size(const Held *held) { return held->exact.size / 8 + SPARE_BYTES; }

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

uint8_t *written_bits(Held *held) {
  size_t size = bitmap_size(held);
  if (!held->is_written && !held->written && (held->written = calloc(size, 1)))
    set_bits(held->written, held->exact.size, 8 * size);
  if (!held->written) return write_all(held), NULL;
  const uint64_t all = UINT64_MAX;
  while (held->full + sizeof all <= size && !memcmp(held->written + held->full, &all, sizeof all))
    held->full += sizeof all;
  if (held->full + sizeof all > size) write_all(held);
  return held->written;
}

void note_written(Region region) {
  LOCKED;
  uint64_t end = end_of(region);
  for (size_t at = first_after(&blocks, region.start);
       region.size && at < blocks.count && blocks.each[at].start < end; at++) {
    Held *held = storages[at];
    Region own = held->exact;
    uint64_t from = region.start > own.start ? region.start - own.start : 0;
    uint64_t to = end < end_of(own) ? end - own.start : own.size;
    if (!from && to == own.size) write_all(held);
    if (from < to && written_bits(held)) set_bits(held->written, from, to);
  }
}
