/* The rules of stream capture. tests/hardware/sm90/captures.tsv has a real GPU's answers.
 *
 * Each check returns an error code. Where that invalidates a capture, it is put on record through
 * Python, so the lock must not be held. */
#pragma once

#include "streams.h"

int begin_capture(void *stream, int mode);
int end_capture(void *stream, Graph **out);
/* For a stream that is destroyed while it is captured. */
void abandon_capture(void *stream);

/* Swaps this thread's CUstreamCaptureMode. */
void exchange_capture_mode(int *mode);

/* Invalidates the capture, and returns `error`. `reason` follows the name of the call. */
int invalidate(Graph *capture, int error, const char *reason);

/* For a call that no graph could replay, such as cudaMalloc. The capture modes decide. */
int check_unsafe_call(void);
/* For a wait for the whole device, which no mode allows. */
int check_device_wait(void);
/* For work that is put on a stream. */
int check_stream(void *stream);
/* For a call on a stream that cannot be captured. */
int check_not_captured(void *stream);
/* Whether using the legacy stream would wait for a capture. This invalidates nothing. */
bool legacy_stream_is_blocked(void);

/* Makes the stream wait for this point of a capture. If it is not captured, it joins. */
int wait_for_capture(void *stream, Graph *capture, VectorClock point);
