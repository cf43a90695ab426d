/* The rules of stream capture. tests/hardware/sm90/captures.tsv has a real GPU's answers.
 *
 * Each check returns an error code. A check that invalidates a capture reports a finding through
 * Python, so the lock must not be held. */
#pragma once

#include "streams.h"

/* Begins to capture into `graph`, or into a new graph if that is NULL. */
int begin_capture(void *stream, int mode, Graph *graph, Dependencies after);
int end_capture(void *stream, Graph **out);
/* Discards the capture that `stream` began, if any, when the stream is destroyed. */
void abandon_capture(void *stream);

/* Swaps this thread's CUstreamCaptureMode. */
void exchange_capture_mode(int *mode);

/* Invalidates the capture, and returns `error`. In the finding, `reason` follows the call's
 * name. */
int invalidate(Capture *capture, int error, const char *reason);

/* Checks a call that no graph could replay, such as cudaMalloc. The capture modes decide whether
 * the call is allowed. */
int check_unsafe_call(void);
/* Checks a wait for the whole device, which no capture mode allows. */
int check_device_wait(void);
/* Checks that work may be put on `stream`. */
int check_stream(void *stream);
/* Checks a call that is not allowed on a stream that is being captured. */
int check_not_captured(void *stream);
/* Returns whether using the legacy stream would wait for a capture. Invalidates no capture. */
bool legacy_stream_is_blocked(void);

/* Makes the stream's next node, if the stream is being captured, a programmatic dependent of the
 * kernels before it. */
void allow_programmatic_launch(void *stream);

/* Makes `stream` wait for this point of `capture`. A stream that is not yet being captured joins
 * the capture. */
int wait_for_capture(void *stream, Capture *capture, Dependencies point);
