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
/* The last operation of each destroyed stream whose slot is still unused. */
static Timestamp *retired;
static size_t retired_count;

void clock_widen(VectorClock *clock, size_t streams) {
  if (streams <= clock->streams) return;
  clock->nodes = allocated(realloc(clock->nodes, streams * sizeof(size_t)));
  while (clock->streams < streams) clock->nodes[clock->streams++] = 0;
}

bool clock_join(VectorClock *clock, VectorClock to) {
  bool has_advanced = false;
  clock_widen(clock, to.streams);
  for (size_t i = 0; i < to.streams; i++) {
    if (to.nodes[i] <= clock->nodes[i]) continue;
    clock->nodes[i] = to.nodes[i];
    has_advanced = true;
  }
  return has_advanced;
}

void clock_assign(VectorClock *clock, VectorClock to) {
  clock_widen(clock, to.streams);
  for (size_t i = 0; i < clock->streams; i++) clock->nodes[i] = i < to.streams ? to.nodes[i] : 0;
}

void clock_clear(VectorClock *clock) {
  free(clock->nodes);
  *clock = (VectorClock){NULL, 0};
}

static bool includes(VectorClock clock, size_t slot, size_t time) {
  return slot < clock.streams && clock.nodes[slot] >= time;
}

bool clock_includes(VectorClock clock, Timestamp when) {
  return includes(clock, when.slot, when.time);
}

Timestamp latest_on(const Stream *stream) {
  return (Timestamp){stream->slot, stream->slot ? stream->known.nodes[stream->slot] : 0};
}

void retire_stream(Stream *stream) {
  LOCKED;
  for (Stream *each = stream; each; each = each == stream ? stream->branches : each->next_branch) {
    if (!each->slot) continue;
    retired = allocated(realloc(retired, (retired_count + 1) * sizeof *retired));
    retired[retired_count++] = latest_on(each);
    clock_clear(&each->known);
    each->slot = each->next_time = 0;
  }
  stream->branches = NULL;
}

/* A stream takes over a destroyed stream's slot once the host has waited for all the work there.
 * That work happens before all of the new stream's, so the two count as one stream. */
static void take_slot(Stream *stream) {
  static size_t last_slot;
  size_t at = retired_count;
  while (at && retired[at - 1].time && !clock_includes(host, retired[at - 1])) at--;
  Timestamp first = at ? retired[at - 1] : (Timestamp){++last_slot, 0};
  if (at) retired[at - 1] = retired[--retired_count];
  stream->slot = first.slot;
  clock_widen(&stream->known, first.slot + 1);
  stream->known.nodes[first.slot] = first.time;
}

static Stream *with_slot(Stream *stream) {
  if (!stream->slot) take_slot(stream);
  return stream;
}

/* Joins into the stream's vector clock all the work that implicitly happens before its next
 * operation, and returns the stream. */
static Stream *catch_up(void *handle) {
  Stream *stream = with_slot(stream_of(handle));
  clock_join(&stream->known, host);
  if (stream->flags & CU_STREAM_NON_BLOCKING) return stream;
  VectorClock implicit =
      is_legacy_stream(handle) ? blocking : stream_of((void *)CU_STREAM_LEGACY)->known;
  /* Work that has come between two kernels keeps them from overlapping. */
  if (clock_join(&stream->known, implicit)) stream->next_time = 0;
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

static Stream *branch_at(Stream **link) {
  if (!*link) *link = with_slot(new_stream((Stream){.flags = CU_STREAM_NON_BLOCKING}));
  return *link;
}

void expect_branches(Stream *stream) {
  LOCKED;
  branch_at(&stream->branches);
}

static bool is_over_by(VectorClock point, const Stream *stream) {
  size_t time = stream->known.nodes[stream->slot];
  return !time || includes(point, stream->slot, time);
}

/* The operation goes to the first stream whose work all happens before it, so that its place on
 * that stream adds no order that the graph lacks. */
Stream *begin_branch(Stream *stream, VectorClock after) {
  LOCKED;
  Stream *outer = working;
  working = stream;
  for (Stream **link = &stream->branches; !is_over_by(after, working); link = &working->next_branch)
    working = branch_at(link);
  clock_join(&working->known, after);
  working->known.nodes[working->slot]++;
  return outer;
}

void end_work(Stream **outer) { working = *outer; }
Stream *working_stream(void) { return working; }

void join_working_clock(VectorClock *clock) {
  LOCKED;
  if (working) clock_join(clock, working->known);
}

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
