/* Vector clocks for the happens-before order that a GPU would keep among its streams and the
 * host. */
#include <stdlib.h>

#include "nvidia.h"
#include "streams.h"
#include "support.h"

/* `host` is the work that the host has waited for, and `all` is all work so far. `blocking` is the
 * work of the blocking streams, which synchronise implicitly with the legacy stream. */
static VectorClock host, all, blocking;
static __thread Stream *working;

void clock_widen(VectorClock *clock, size_t streams) {
  if (streams <= clock->streams) return;
  clock->nodes = allocated(realloc(clock->nodes, streams * sizeof(size_t)));
  while (clock->streams < streams) clock->nodes[clock->streams++] = 0;
}

void clock_join(VectorClock *clock, VectorClock to) {
  clock_widen(clock, to.streams);
  for (size_t i = 0; i < to.streams; i++) {
    if (to.nodes[i] > clock->nodes[i]) clock->nodes[i] = to.nodes[i];
  }
}

bool has_reached(VectorClock clock, VectorClock point) {
  for (size_t i = 0; i < point.streams; i++) {
    if (point.nodes[i] > (i < clock.streams ? clock.nodes[i] : 0)) return false;
  }
  return true;
}

void clock_clear(VectorClock *clock) {
  free(clock->nodes);
  *clock = (VectorClock){NULL, 0};
}

static bool includes(VectorClock clock, size_t slot, size_t time) {
  return slot < clock.streams && clock.nodes[slot] >= time;
}

/* Joins into the stream's vector clock all the work that implicitly happens before its next
 * operation, and returns the stream. */
static Stream *catch_up(void *handle) {
  static size_t last_slot;
  Stream *stream = stream_of(handle);
  if (!stream->slot) stream->slot = ++last_slot;
  clock_widen(&stream->known, stream->slot + 1);
  clock_join(&stream->known, host);
  if (is_legacy_stream(handle)) {
    clock_join(&stream->known, blocking);
  } else if (!(stream->flags & CU_STREAM_NON_BLOCKING)) {
    clock_join(&stream->known, stream_of((void *)CU_STREAM_LEGACY)->known);
  }
  return stream;
}

static void announce(const Stream *stream) {
  clock_join(&all, stream->known);
  if (!(stream->flags & CU_STREAM_NON_BLOCKING)) clock_join(&blocking, stream->known);
}

Stream *begin_work(void *handle) {
  LOCKED;
  Stream *outer = working;
  working = capture_of(handle) ? NULL : catch_up(handle);
  if (!working) return outer;
  working->known.nodes[working->slot]++;
  announce(working);
  return outer;
}

void end_work(Stream **outer) { working = *outer; }
Stream *working_stream(void) { return working; }

bool stream_has_seen(size_t slot, size_t time) { return includes(working->known, slot, time); }
bool host_has_seen(size_t slot, size_t time) { return includes(host, slot, time); }

void stream_waits_for(const VectorClock *point) {
  LOCKED;
  if (!working) return;
  clock_join(&working->known, *point);
  announce(working);
}

void host_waits_for(const VectorClock *point) {
  LOCKED;
  clock_join(&host, *point);
}

void host_waits_for_all(void) {
  LOCKED;
  clock_join(&host, all);
}

void kernelgate_wait_for(void *stream) {
  LOCKED;
  if (!capture_of(stream)) clock_join(&host, catch_up(stream)->known);
}
