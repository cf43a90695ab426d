/* Reuses the bitmaps of large launches. Fresh pages cost such a launch up to a fifth of its time.
 * A small launch in a large storage gets fresh ones, since it touches few of them. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "storages.h"

enum { KEPT = 6, SMALLEST = 1 << 17, LARGEST = 1 << 23, BYTES_PER_THREAD = 128 };

static uint8_t *kept[KEPT];

uint8_t *take_bitmap(size_t size, uint64_t threads) {
  bool is_dense = size >= SMALLEST && size / BYTES_PER_THREAD <= threads;
  for (uint8_t **each = kept; is_dense && each < kept + KEPT; each++) {
    uint8_t *bits = *each;
    if (malloc_usable_size(bits) < size || malloc_usable_size(bits) > 2 * size) continue;
    *each = NULL;
    return memset(bits, 0, size);
  }
  return calloc(size, 1);
}

void release_bitmap(uint8_t *bits) {
  static unsigned oldest;
  size_t size = malloc_usable_size(bits);
  if (size < SMALLEST || size > LARGEST) return free(bits);
  unsigned at = 0;
  while (at < KEPT && kept[at]) at++;
  if (at == KEPT) at = oldest++ % KEPT;
  free(kept[at]);
  kept[at] = bits;
}
