/* Hang detection's interest in memory. A change to memory closes the observation window. */
#pragma once

#include "state.h"

INLINE bool suspects_hang(const Run *run) {
  return atomic_load_explicit(&run->sanitizer->window, memory_order_relaxed);
}

void note_change(Run *run);
