/* Copies and fills of one, two and three dimensions, on a stream or in a graph. Every form of the
 * runtime and the driver is translated to the runtime's most general struct.
 *
 * The functions that return an error code report a finding, so the lock must not be held. */
#pragma once

#include "streams.h"

/* transfers/ranges.c */

/* A range of memory that a transfer reads or writes. */
typedef struct {
  const void *start;
  size_t size;
  bool is_on_device, is_written;
} Range;

/* Returns `steps * step + rest`, or SIZE_MAX if that overflows. */
size_t span_of(size_t steps, size_t step, size_t rest);
/* Report rows that do not fit their pitch, or their slice, and return `error`. */
int refuse_pitch(int error, size_t width, size_t pitch);
int refuse_height(int error, size_t height, size_t rows);
/* The runtime does not pass a transfer of no bytes on to the driver. */
int check_empty_transfer(void *stream);
/* Refuses an invalid range. A node may name graph memory that is not allocated at present. */
int check_range(Range range, bool is_for_node);
/* Returns whether a node's range can be accessed now. A replay that meets freed memory gets a
 * finding. */
bool can_access_now(Range range);

/* transfers/copies.c */

cudaMemcpy3DParms linear_copy(void *to, const void *from, size_t size, int kind);
bool is_linear(const cudaMemcpy3DParms *copy);
int submit_copy(const cudaMemcpy3DParms *copy, void *stream);
/* Runs a copy without "Async" in its name. */
int submit_copy_and_wait(const cudaMemcpy3DParms *copy);
int copy_work(Work *out, const cudaMemcpy3DParms *copy);

/* transfers/fills.c */

int submit_fill(cudaMemsetParams fill, void *stream);
int fill_work(Work *out, cudaMemsetParams fill);
