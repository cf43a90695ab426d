#include "regions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "support.h"

static uint64_t end_of(Region region) { return region.start + region.size; }

Region intersection(Region one, Region other) {
  uint64_t start = MAX(one.start, other.start), end = MIN(end_of(one), end_of(other));
  return (Region){start, start < end ? end - start : 0};
}

Region hull(Region one, Region other) {
  uint64_t start = MIN(one.start, other.start);
  return (Region){start, MAX(end_of(one), end_of(other)) - start};
}

int compare_regions(const void *first, const void *second) {
  const Region *one = first, *other = second;
  if (one->start < other->start) return other->start - one->start < one->size ? 0 : -1;
  return one->start - other->start < other->size ? 0 : 1;
}

size_t first_after(const Regions *set, uint64_t address) {
  size_t low = 0, high = set->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (end_of(set->each[middle]) > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

bool overlaps(const Regions *set, Region region) {
  size_t at = first_after(set, region.start);
  return region.size && at < set->count && set->each[at].start < end_of(region);
}

bool covers(const Regions *set, Region region) {
  uint64_t reached = region.start;
  for (size_t at = first_after(set, reached);
       reached < end_of(region) && at < set->count && set->each[at].start <= reached; at++)
    reached = end_of(set->each[at]);
  return reached >= end_of(region);
}

/* Takes `region` out, and puts `middle` in its place unless that is empty. */
static void splice(Regions *set, Region region, Region middle) {
  size_t first = first_after(set, region.start), last = first, count = 0;
  while (last < set->count && set->each[last].start < end_of(region)) last++;
  if (!region.size || (first == last && !middle.size)) return;
  Region pieces[3];
  if (first < last && set->each[first].start < region.start)
    pieces[count++] = (Region){set->each[first].start, region.start - set->each[first].start};
  if (middle.size) pieces[count++] = middle;
  if (first < last && end_of(set->each[last - 1]) > end_of(region))
    pieces[count++] = (Region){end_of(region), end_of(set->each[last - 1]) - end_of(region)};
  if (set->count + count > set->room) {
    set->room = 2 * (set->count + count);
    set->each = allocated(realloc(set->each, set->room * sizeof(Region)));
  }
  memmove(set->each + first + count, set->each + last, (set->count - last) * sizeof(Region));
  memcpy(set->each + first, pieces, count * sizeof(Region));
  set->count += count - (last - first);
}

void add_region(Regions *set, Region region) { splice(set, region, region); }
void cut_out(Regions *set, Region region) { splice(set, region, (Region){0}); }
