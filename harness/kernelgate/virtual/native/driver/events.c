/* The driver: events. An event records the host's time, since there is no device time. */
#include <stdlib.h>
#include <time.h>

#include "calls.h"
#include "captures.h"
#include "dependents.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "graphs.h"
#include "nvidia.h"
#include "pools.h"
#include "support.h"

struct Event {
  unsigned flags;
  int device;
  bool recorded;
  double milliseconds;
  /* The capture that the event was last recorded in, or NULL, and the captured work that happens
   * before the event. */
  Capture *capture;
  Dependencies point;
  /* The work outside captures that happens before the event. */
  VectorClock known;
  /* What a programmatic event leaves to the kernels that wait for it. */
  Prerequisites prerequisites;
  /* Whether a graph uses the event at each replay. Such an event is never freed. */
  bool in_a_graph;
};

static void record_now(Event *event) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  event->recorded = true;
  event->capture = NULL;
  LOCKED;
  clock_clear(&event->known);
  join_working_clock(&event->known);
  clear_prerequisites(&event->prerequisites);
}

int cuEventCreate(Event **out, unsigned flags) {
  bool is_shared_with_time = flags & CU_EVENT_INTERPROCESS && !(flags & CU_EVENT_DISABLE_TIMING);
  if (flags >= 2 * CU_EVENT_INTERPROCESS || is_shared_with_time) return CUDA_ERROR_INVALID_VALUE;
  Event event = {.flags = flags, .device = current_device()};
  *out = duplicate(&event, sizeof event);
  return CUDA_SUCCESS;
}

unsigned flags_of(const Event *event) { return event->flags; }

int cuEventDestroy_v2(Event *event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  clear_dependencies(&event->point);
  if (event->in_a_graph) return CUDA_SUCCESS;
  clock_clear(&event->known);
  clear_prerequisites(&event->prerequisites);
  free(event);
  return CUDA_SUCCESS;
}

static void run_record(const Work *work) { record_now(work->event); }
static void run_wait(const Work *work) { stream_waits_for(&work->event->known); }

Work event_work(int type, Event *event) {
  event->in_a_graph = true;
  bool records = type == CU_GRAPH_NODE_TYPE_EVENT_RECORD;
  return (Work){.run = records ? run_record : run_wait, .type = type, .event = event};
}

int cuEventRecordWithFlags(Event *event, void *stream, unsigned flags) {
  if (flags > CU_EVENT_RECORD_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
  int code = event ? check_stream(stream) : CUDA_ERROR_INVALID_HANDLE;
  if (!code)
    code = check_same_device(MISUSE_FOREIGN_EVENT, event->device, device_of_stream(stream));
  if (code) return code;
  WORKING_ON(stream);
  LOCKED;
  if (flags & CU_EVENT_RECORD_EXTERNAL) {
    if (!capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
    capture_work(stream, event_work(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event));
    event->capture = NULL;
    return CUDA_SUCCESS;
  }
  record_now(event);
  event->capture = capture_of(stream);
  clear_dependencies(&event->point);
  if (event->capture) add_dependencies(&event->point, stream_of(stream)->dependencies);
  return CUDA_SUCCESS;
}

int cuEventRecord(Event *event, void *stream) { return cuEventRecordWithFlags(event, stream, 0); }

/* A programmatic event counts as the kernel's end, unless the kernel fires it before that. */
void record_launch_event(Event *event, void *stream, CUgraphEdgeData edge) {
  Prerequisites kernel = {0};
  if (edge.type && !capture_of(stream)) add_latest_kernel(&kernel, stream_of(stream));
  bool is_early = kernel.has_triggered || edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
  if (!cuEventRecord(event, stream)) {
    LOCKED;
    for (size_t at = 0; at < event->point.count; at++) event->point.data[at] = edge;
    if (is_early) add_prerequisites(&event->prerequisites, &kernel);
  }
  clear_prerequisites(&kernel);
}

/* An event that was recorded in a capture stands for a point in that capture, and means nothing
 * once the capture is over. */
static int check_outside_capture(const Event *event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  if (!event->capture) return CUDA_SUCCESS;
  bool alive = event->capture->is_under_way && !event->capture->invalidated;
  return alive ? CUDA_ERROR_CAPTURED_EVENT : CUDA_ERROR_INVALID_VALUE;
}

static bool has_time(const Event *event) {
  return event->recorded && !(event->flags & CU_EVENT_DISABLE_TIMING);
}

int cuEventElapsedTime(float *out, const Event *start, const Event *end) {
  int code = check_outside_capture(start);
  if (!code) code = check_outside_capture(end);
  if (!code) code = check_same_device(MISUSE_FOREIGN_EVENTS, start->device, end->device);
  if (code) return code;
  if (!has_time(start) || !has_time(end)) return CUDA_ERROR_INVALID_HANDLE;
  *out = end->milliseconds - start->milliseconds;
  return CUDA_SUCCESS;
}

int cuEventSynchronize(Event *event) {
  int code = check_outside_capture(event);
  if (code == CUDA_ERROR_CAPTURED_EVENT) {
    return invalidate(event->capture, code, "asks about an event that was recorded in a capture");
  }
  if (!code) code = check_unsafe_call();
  if (code) return code;
  host_waits_for(&event->known);
  shrink_pools();
  return notice_fault();
}

int cuStreamWaitEvent(void *stream, Event *event, unsigned flags) {
  if (flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
  int code = event ? check_stream(stream) : CUDA_ERROR_INVALID_HANDLE;
  if (code) return code;
  if (flags & CU_EVENT_WAIT_EXTERNAL) {
    if (!capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
    capture_work(stream, event_work(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event));
    return CUDA_SUCCESS;
  }
  WORKING_ON(stream);
  await_programmatic_event(&event->prerequisites);
  stream_waits_for(&event->known);
  code = check_outside_capture(event);
  if (code == CUDA_ERROR_CAPTURED_EVENT)
    return wait_for_capture(stream, event->capture, event->point);
  Capture *capture = capture_of(stream);
  if (!capture || !event->recorded) return code;
  return invalidate(capture, code ? code : CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                    "makes a capture wait for an event that was recorded outside it");
}
