/* The functions that device code calls and the driver supplies. */
#pragma once

#include "workers.h"

/* A thread's frame holds the result, if there is one, and then each argument. */
typedef struct {
  _Alignas(16) uint64_t value;
} FrameSlot;

static inline FrameSlot *frame_of(const Warp *warp, uint32_t lane, uint32_t frame) {
  size_t stride = warp->worker->run->grid->program->local;
  return (FrameSlot *)(warp->local + lane * stride + frame);
}
