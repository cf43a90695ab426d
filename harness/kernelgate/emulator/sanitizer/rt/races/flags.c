/* Follows fences from one cluster to another, through the flags in global memory.

   Each cluster, or each block of a grid without clusters, has a GridClock of the fences that it
   knows of. A write joins that clock into the clock of the flag, and a volatile or atomic read
   joins the flag's into the reader's. So a wait on another flag acquires nothing, and nor does a
   flag that was written before its fence. To keep this cheap, blocks share the entries of a clock,
   and flags share the slots of a hash table. Sharing only adds order, so it can hide a race, but
   cannot make a false one. */
#include "flags.h"

enum { SLOT_BITS = 14, SLOTS = 1 << SLOT_BITS, WORD = 4, LINE = 128 };

/* How much memory a write's slot stands for. Only a word is likely to be a flag, so the coarser
   keys keep a kernel's data from filling the table. */
typedef enum { BY_WORD, BY_LINE, BY_STORAGE, KEYS } Key;

/* Writers hold the lock. Readers need none, since a clock only grows during a launch. */
static struct {
  pthread_mutex_t lock;
  GridClock clocks[SLOTS];
  uint32_t used[SLOTS], used_count;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

INLINE GridClock *slot_of(Key key, uint64_t place) {
  return &table.clocks[(place * KEYS + key) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SLOT_BITS)];
}

INLINE GridClock *known_to(const Block *block) {
  const Block *first = block->cluster ? block->cluster->blocks[0] : block;
  return &first->sanitizer->synchronisation.known;
}

INLINE uint64_t bit_of(uint32_t instruction) { return UINT64_C(1) << instruction % 64; }

INLINE bool is_empty(const GridClock *clock) { return !clock->has_fences && !clock->flag_writers; }

INLINE void join_clocks(GridClock *restrict into, const GridClock *restrict from) {
  into->flag_writers |= from->flag_writers;
  if (!from->has_fences) return;
  into->has_fences = true;
  for (int at = 0; at < BLOCK_CLASSES; at++)
    into->fences[at] = from->fences[at] > into->fences[at] ? from->fences[at] : into->fences[at];
}

INLINE bool includes(const GridClock *whole, const GridClock *part) {
  if (part->flag_writers & ~whole->flag_writers) return false;
  if (!part->has_fences) return true;
  uint32_t lacks = !whole->has_fences;
  for (int at = 0; at < BLOCK_CLASSES; at++) lacks |= part->fences[at] > whole->fences[at];
  return !lacks;
}

static void publish(GridClock *slot, const GridClock *known) {
  if (includes(slot, known)) return;
  pthread_mutex_lock(&table.lock);
  if (is_empty(slot)) table.used[table.used_count++] = slot - table.clocks;
  join_clocks(slot, known);
  pthread_mutex_unlock(&table.lock);
}

void forget_flags(void) {
  while (table.used_count) table.clocks[table.used[--table.used_count]] = (GridClock){0};
}

void note_fence(const Block *block, uint32_t number) {
  GridClock *known = known_to(block);
  known->has_fences = true;
  known->fences[block->number % BLOCK_CLASSES] = number;
}

static void publish_range(Key key, uint64_t start, uint64_t size, const GridClock *known) {
  uint64_t unit = key == BY_LINE ? LINE : WORD;
  for (uint64_t place = start / unit; place <= (start + size - 1) / unit; place++)
    publish(slot_of(key, place), known);
}

void note_flag_write(const WarpAccess *warp_access, uint32_t lanes) {
  const Access *access = warp_access->access;
  const Shadow *shadow = warp_access->shadow;
  GridClock *known = known_to(warp_access->warp->block);
  if (shadow && shadow->is_shared) {
    if (access->strength != STRENGTH_PLAIN) known->flag_writers |= bit_of(access->number);
    return;
  }
  /* A plain store is no flag by PTX's rules, but works as one on a GPU, and code relies on that. */
  if (access->strength == STRENGTH_PLAIN) {
    publish(slot_of(BY_STORAGE, (uintptr_t)shadow), known);
  } else {
    GridClock signalled = *known;
    signalled.flag_writers |= bit_of(access->number);
    if (shadow && warp_access->is_dense) {
      publish_range(BY_LINE, address_of(warp_access, 0), WARP * access->size, &signalled);
    } else {
      EACH_LANE(lane, lanes) {
        publish_range(BY_WORD, address_of(warp_access, lane), access->size, &signalled);
      }
    }
  }
  atomic_thread_fence(memory_order_release);
}

void note_flag_read(const WarpAccess *warp_access, uint32_t lanes) {
  FlagRead *read = &warp_access->warp->worker->sanitizer->flag_read;
  if (read->access != warp_access->access) read->lanes = 0;
  read->access = warp_access->access;
  if (warp_access->shadow && warp_access->shadow->is_shared) return;
  read->lanes |= lanes;
  read->latest_storage = warp_access->shadow;
  EACH_LANE(lane, lanes) {
    read->addresses[lane] = address_of(warp_access, lane);
    read->shadows[lane] = warp_access->shadow;
  }
}

void acquire_flags(Warp *warp) {
  FlagRead *read = &warp->worker->sanitizer->flag_read;
  GridClock *known = known_to(warp->block);
  uint64_t previous = 0;
  atomic_thread_fence(memory_order_acquire);
  EACH_LANE(lane, read->lanes) {
    uint64_t address = read->addresses[lane], last = address + read->access->size - 1;
    if (address == previous) continue;
    if (address / LINE != previous / LINE) join_clocks(known, slot_of(BY_LINE, address / LINE));
    join_clocks(known, slot_of(BY_STORAGE, (uintptr_t)read->shadows[lane]));
    for (uint64_t word = address / WORD; word <= last / WORD; word++)
      join_clocks(known, slot_of(BY_WORD, word));
    previous = address;
  }
  read->lanes = 0;
}

bool knows_later_fence(const Block *block, const Event *event) {
  return event->fences < known_to(block)->fences[event->block % BLOCK_CLASSES];
}

/* A volatile or atomic write that no thread has read as a flag is data, and needs its fence. */
bool may_be_a_known_flag(const Block *block, const Event *event) {
  if (event->strength == STRENGTH_PLAIN) return false;
  return !event->writes || known_to(block)->flag_writers & bit_of(event->instruction);
}
