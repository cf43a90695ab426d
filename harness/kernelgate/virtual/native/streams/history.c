/* The history of the accesses that the host has not waited for, by address.
 *
 * The history is a radix tree over the address space. Each node has 64 parts, and a mark says which
 * of those an access has covered whole, so a contiguous access takes a few marks whatever its size.
 * An access takes its parts away from the marks with the same traits that happen before it, since
 * whatever races with such a mark races with the later access too. So the tree grows with the bytes
 * that were accessed, and not with the number of accesses. It knows nothing of storages, and thus
 * remembers an access after torch has given the memory to another tensor. */
#include "history.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "graphs.h"
#include "support.h"

/* A part at level n has 64^n bytes, so the root spans 2^48. */
enum { PART_BITS = 6, PARTS = 1 << PART_BITS, TOP_LEVEL = 7 };
/* The size in bytes from which a bitmap is worth a system call to skip its untouched pages. */
enum { LARGE_BITMAP = 1 << 20 };

#define EACH_PART(part, parts)                                                     \
  for (uint64_t left_ = (parts), part; left_ && (part = __builtin_ctzl(left_), 1); \
       left_ &= left_ - 1)

typedef struct Mark {
  struct Mark *next;
  AccessRecord *record;
  uint64_t parts;
} Mark;

typedef struct HistoryNode {
  Mark *marks;
  /* The parts that have a node of their own. A node at level zero has no `children`. */
  uint64_t divided;
  struct HistoryNode *children[];
} HistoryNode;

/* One pass over the tree, for the accessed bytes in [from, to). */
typedef struct {
  uint64_t from, to;
  /* The bitmap, or NULL if all bytes are accessed, and the address of its first bit. */
  const uint8_t *bits;
  uint64_t base;
  /* `record` is NULL in a pass that only removes marks. */
  AccessRecord *record;
  /* The operation whose marks such a pass removes, or NULL for all. */
  const Timestamp *only;
  Races *races;
  Conflict conflict;
} Pass;

/* The parts of a node that an access covers whole, and those that it covers in part. */
typedef struct {
  uint64_t whole, partial;
} Coverage;

static HistoryNode *root;

const char *keep_text(char **end, const char *text) {
  char *start = *end;
  *end = stpcpy(start, text ? text : "") + 1;
  return start;
}

AccessRecord *new_record(const Stream *stream, Accessor by, unsigned traits, long storage) {
  static long last_serial;
  const char *texts[] = {by.call, by.site.op, by.site.file, by.site.line};
  size_t size = sizeof(AccessRecord);
  for (size_t at = 0; at < sizeof texts / sizeof *texts; at++)
    size += texts[at] ? strlen(texts[at]) + 1 : 1;
  AccessRecord *made = allocated(malloc(size));
  *made = (AccessRecord){.holders = 1,
                         .serial = ++last_serial,
                         .storage = storage,
                         .replay = current_replay(),
                         .when = latest_on(stream),
                         .traits = traits,
                         .by = by};
  char *end = made->texts;
  made->by.writes = traits & FOOTPRINT_WRITES;
  made->by.stream = stream->slot;
  made->by.call = keep_text(&end, by.call);
  made->by.site = (Site){.op = keep_text(&end, by.site.op)};
  made->by.site.file = keep_text(&end, by.site.file);
  made->by.site.line = keep_text(&end, by.site.line);
  return made;
}

void release_record(AccessRecord *record) {
  if (!--record->holders) free(record);
}

static uint64_t lesser(uint64_t one, uint64_t other) { return one < other ? one : other; }
static uint64_t greater(uint64_t one, uint64_t other) { return one > other ? one : other; }

/* Returns a mask of the parts from `first` to `last`, both included. */
static uint64_t parts_between(uint64_t first, uint64_t last) {
  return UINT64_MAX << first & UINT64_MAX >> (PARTS - 1 - last);
}

/* Returns a bit for each accessed byte of the 64 from `start` on, of which some are in the pass. A
 * bitmap has spare bytes at its end, but may begin within the 64. */
static uint64_t bytes_at(const Pass *pass, uint64_t start) {
  uint64_t word = UINT64_MAX;
  if (pass->bits) {
    uint64_t first = greater(start, pass->base);
    memcpy(&word, pass->bits + (first - pass->base) / 8, sizeof word);
    word <<= first - start;
  }
  return word & parts_between(greater(start, pass->from) - start,
                              lesser(start + PARTS, pass->to) - start - 1);
}

/* Adds to `coverage` a part above level zero, which spans `size` bytes from `start` on. */
static void add_part(Coverage *coverage, uint64_t part, const Pass *pass, uint64_t start,
                     uint64_t size) {
  uint64_t from = greater(start, pass->from), to = lesser(start + size, pass->to);
  bool is_whole = to - from == size, is_empty = false;
  if (size == PARTS) {
    uint64_t bytes = bytes_at(pass, start);
    is_whole = bytes == UINT64_MAX;
    is_empty = !bytes;
  } else if (pass->bits) {
    is_whole = is_whole && are_all(true, pass->bits, from - pass->base, to - pass->base);
    is_empty = !is_whole && are_all(false, pass->bits, from - pass->base, to - pass->base);
  }
  if (!is_empty) *(is_whole ? &coverage->whole : &coverage->partial) |= UINT64_C(1) << part;
}

static Coverage coverage_of(const Pass *pass, int level, uint64_t start) {
  if (!level) return (Coverage){.whole = bytes_at(pass, start)};
  int shift = level * PART_BITS;
  uint64_t size = UINT64_C(1) << shift;
  uint64_t first = (greater(start, pass->from) - start) >> shift;
  uint64_t last = lesser((pass->to - 1 - start) >> shift, PARTS - 1);
  Coverage coverage = {0};
  for (uint64_t part = first; part <= last; part++) {
    if (!pass->bits && part > first && part < last) {
      coverage.whole |= parts_between(part, last - 1);
      part = last;
    }
    add_part(&coverage, part, pass, start + part * size, size);
  }
  return coverage;
}

/* Keeps `old` as the pass's conflict, if it races and is the latest so far. The pass accesses some
 * byte of the part that starts at `start`, and `old` has accessed all of them. */
static void compare(Pass *pass, AccessRecord *old, uint64_t start) {
  Conflict *conflict = &pass->conflict;
  bool is_latest = !conflict->record || conflict->record->serial < old->serial;
  bool is_lower = conflict->record == old && start < conflict->address;
  if (!is_lower && !(is_latest && pass->races(old, pass->record))) return;
  old->holders++;
  if (conflict->record) release_record(conflict->record);
  start = greater(start, pass->from);
  while (!(bytes_at(pass, start & -PARTS) >> start % PARTS)) start = (start | (PARTS - 1)) + 1;
  start += __builtin_ctzl(bytes_at(pass, start & -PARTS) >> start % PARTS);
  *conflict = (Conflict){old, start};
}

static bool supersedes(const Pass *pass, const AccessRecord *old) {
  if (!pass->record) return !pass->only || is_same_time(*pass->only, old->when);
  return old->traits == pass->record->traits && stream_has_seen(old->when.slot, old->when.time);
}

/* Returns whether nothing can race with the access any more. A graph's host node counts as a wait
 * by the host, but does not order the graph's other nodes. */
static bool is_over(const AccessRecord *old) {
  bool is_in_running_graph = old->replay && old->replay == current_replay();
  return !is_in_running_graph && host_has_seen(old->when.slot, old->when.time);
}

static void visit_marks(Pass *pass, HistoryNode *node, int level, uint64_t start,
                        Coverage coverage) {
  for (Mark **link = &node->marks, *mark; (mark = *link);) {
    AccessRecord *old = mark->record;
    if (is_over(old)) mark->parts = 0;
    uint64_t shared = mark->parts & (coverage.whole | coverage.partial);
    if (shared && pass->record)
      compare(pass, old, start + ((uint64_t)__builtin_ctzl(shared) << level * PART_BITS));
    if (shared && supersedes(pass, old)) mark->parts &= ~coverage.whole;
    if (mark->parts) {
      link = &mark->next;
      continue;
    }
    *link = mark->next;
    release_record(old);
    free(mark);
  }
}

/* Visits the node at `*link`, which spans the memory from `start` on, and frees it if it is left
 * empty. With `is_covered`, the access has a mark above that covers all of the node. */
static void visit(Pass *pass, HistoryNode **link, int level, uint64_t start, bool is_covered) {
  if (!*link)
    *link = allocated(calloc(1, sizeof **link + (level ? PARTS * sizeof(HistoryNode *) : 0)));
  HistoryNode *node = *link;
  Coverage coverage = is_covered ? (Coverage){UINT64_MAX, 0} : coverage_of(pass, level, start);
  visit_marks(pass, node, level, start, coverage);
  if (pass->record && coverage.whole && !is_covered) {
    pass->record->holders++;
    node->marks = duplicate(&(Mark){node->marks, pass->record, coverage.whole}, sizeof(Mark));
  }
  EACH_PART(part, coverage.partial | (coverage.whole & node->divided)) {
    uint64_t bit = UINT64_C(1) << part;
    visit(pass, &node->children[part], level - 1, start + (part << level * PART_BITS),
          coverage.whole & bit);
    node->divided = node->children[part] ? node->divided | bit : node->divided & ~bit;
  }
  if (node->marks || node->divided) return;
  free(node);
  *link = NULL;
}

static void visit_range(Pass *pass, uint64_t from, uint64_t to) {
  pass->from = from;
  pass->to = to;
  if (from < to) visit(pass, &root, TOP_LEVEL, 0, false);
}

/* Visits only the parts of a bitmap whose pages are resident. A kernel has just set its bits, and
 * may have set very few, as in an inference server's cache. */
static void visit_touched_pages(Pass *pass, Region range) {
  uint64_t end = range.start + range.size, lead = (uintptr_t)pass->bits % page_size();
  uint64_t origin = pass->base - 8 * lead, step = 8 * page_size();
  size_t count = (end - origin + step - 1) / step;
  unsigned char *is_resident = allocated(calloc(count + 1, 1));
  if (mincore((void *)(pass->bits - lead), count * page_size(), is_resident))
    memset(is_resident, 1, count);
  for (size_t first = 0, after = 0; first < count; first = ++after) {
    while (is_resident[after] & 1) after++;
    if (after == first) continue;
    visit_range(pass, greater(range.start, origin + first * step),
                lesser(end, origin + after * step));
  }
  free(is_resident);
}

Conflict add_to_history(const Footprint *footprint, Races *races) {
  Region range = footprint->range;
  Pass pass = {.bits = footprint->bits,
               .base = footprint->bits_start,
               .record = footprint->record,
               .races = races};
  if (pass.bits && range.size / 8 >= LARGE_BITMAP) {
    visit_touched_pages(&pass, range);
  } else {
    visit_range(&pass, range.start, range.start + range.size);
  }
  return pass.conflict;
}

void forget_accesses(Region region) {
  visit_range(&(Pass){0}, region.start, region.start + region.size);
}

void forget_operation(Region region, Timestamp when) {
  visit_range(&(Pass){.only = &when}, region.start, region.start + region.size);
}
