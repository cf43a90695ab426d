/* Streams, the work that is put on them, and the captures that record that work.
 *
 * All work runs synchronously, so nothing is ever waited for. Captured copies, fills and kernels
 * run immediately too, because later host code may need their values. Their writes are undone when
 * the capture ends, and they run again at each replay. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "contexts.h"
#include "nvidia.h"
#include "regions.h"

typedef struct Capture Capture;
typedef struct Event Event;
typedef struct Graph Graph;
typedef struct Node Node;

/* One operation on a stream or in a graph. Each `run` function reads only its own member of the
 * union. */
typedef struct Work {
  void (*run)(const struct Work *);
  /* A CUgraphNodeType. The work of cuBLAS, NCCL and aten has the type of the kernels that it stands
   * for, which is zero. */
  int type;
  union {
    cudaMemcpy3DParms copy;
    cudaMemsetParams fill;
    CUDA_HOST_NODE_PARAMS host;
    long python_step;
    Event *event;
    Graph *child;
    struct GraphMemory *memory;
  };
  /* Memory that the work owns, and that is freed with the last node that has the work. */
  void *owned;
  /* The id of the newest tensor that existed when a node was given the work. */
  long newest_tensor;
} Work;

void run_nothing(const Work *work);

/* A point in time. `nodes` has an entry for each of `streams` streams: the number of that stream's
 * operations that happen before the point. */
typedef struct {
  size_t *nodes, streams;
} VectorClock;

/* Operation number `time` of the stream in `slot`. */
typedef struct {
  size_t slot, time;
} Timestamp;

static inline bool is_same_time(Timestamp one, Timestamp other) {
  return one.slot == other.slot && one.time == other.time;
}

/* What a programmatic dependent can rely on. Its primaries are the kernels that it directly depends
 * on, which are complete after its wait whether or not `after_wait` includes them. */
typedef struct {
  /* The work that is complete when the dependent starts, and after its `griddepcontrol.wait`. */
  VectorClock at_start, after_wait;
  Timestamp *primaries;
  size_t count;
  /* Whether a primary has executed `griddepcontrol.launch_dependents`. */
  bool has_triggered;
} Prerequisites;

/* The nodes that something depends on, each with the data of its edge. */
typedef struct {
  Node **nodes;
  CUgraphEdgeData *data;
  size_t count;
} Dependencies;

typedef struct Stream {
  unsigned flags;
  int priority, device;
  Context *context;
  /* The last capture that the stream was part of, and the dependencies of its next node there. */
  Capture *capture;
  Dependencies dependencies;
  /* The stream's index in the vector clocks, which it gets at its first use, and the work that
   * happens before the stream's next operation. */
  size_t slot;
  VectorClock known;
  /* The prerequisites of the operation at `next_time`, should that be a programmatic dependent.
   * With `awaits_event` they come from programmatic events, and any kernel is a dependent. */
  Prerequisites next;
  size_t next_time;
  bool awaits_event;
  /* The hidden streams on which the parallel branches of this stream's graphs run, and the next one
   * in the list that this stream is in. */
  struct Stream *branches, *next_branch;
} Stream;

/* A Capture is never freed, since streams and events may still point at it. */
struct Capture {
  Graph *graph;
  long id;
  /* The bytes that the captured work overwrote, newest first. */
  struct Saved *saved;
  Regions saved_regions;
  bool is_under_way, invalidated, has_blocking_stream, made_its_graph;
  int mode;
  pthread_t thread;
  Stream *origin;
  /* `next` links the captures under way, newest first. */
  Capture *next;
};

/* streams/streams.c. A `void *stream` is a stream handle, as the program passes it. */

bool is_legacy_stream(void *stream);
Stream *stream_of(void *stream);
int device_of_stream(void *stream);
/* Returns a noticed fault, or the error of naming a default stream in a thread with no context. */
int check_stream_context(void *stream);
/* Returns the capture that `stream` is part of, or NULL. */
Capture *capture_of(void *stream);

Stream *new_stream(Stream stream);
/* Returns whether the program has created any stream other than `stream`. */
bool has_other_streams(const Stream *stream);

/* Adds the work to the stream's capture. Returns false if the stream is not being captured. */
bool capture_work(void *stream, Work work);
/* Runs the work or, if the stream is being captured, adds it to the capture. */
void submit(void *stream, Work work);
/* Runs work that writes to memory, also if it is captured. The caller passes the bytes that the
 * work writes to kernelgate_preserve first. */
int submit_write(void *stream, Work work);
/* Saves these bytes until the stream's capture, if any, ends. Python calls this too, before the CPU
 * computes into device memory. */
void kernelgate_preserve(void *stream, void *start, size_t size);

/* streams/attributes.c */

bool is_for_streams(int id);
bool is_valid_attribute(int id, const cudaLaunchAttributeValue *value);
/* Returns the first attribute that a launch may not have, or NULL. */
const cudaLaunchAttribute *invalid_attribute(const cudaLaunchConfig_t *config);

/* streams/saved.c. The caller holds the lock. */

/* Saves the current contents of these bytes, to be restored when the capture ends. */
void save_until_end(Capture *capture, void *start, size_t size);
void restore_saved(Capture *capture);

/* streams/clocks.c */

void clock_widen(VectorClock *clock, size_t streams);
/* Returns whether the clock has advanced. */
bool clock_join(VectorClock *clock, VectorClock to);
void clock_assign(VectorClock *clock, VectorClock to);
void clock_clear(VectorClock *clock);
bool clock_includes(VectorClock clock, Timestamp when);
/* Returns the stream's current operation, or else its last one. */
Timestamp latest_on(const Stream *stream);
/* Frees the vector clocks of a destroyed stream and its branches, and lets others have their slots.
 */
void retire_stream(Stream *stream);

/* Makes `stream` this thread's working stream to the end of the scope. All that the thread does in
 * that scope counts as one operation on the stream. */
#define WORKING_ON(stream) \
  Stream *outer_stream __attribute__((cleanup(end_work), unused)) = begin_work(stream)
Stream *begin_work(void *stream);
void end_work(Stream **outer);
/* Returns this thread's working stream, or NULL if that stream is being captured. */
Stream *working_stream(void);
/* Joins the vector clock of the working stream, if there is one, into `clock`. */
void join_working_clock(VectorClock *clock);
/* Begins an operation of a graph that runs on `stream`. Only the work in `after` happens before the
 * operation. Returns the thread's former working stream, for end_work. */
Stream *begin_branch(Stream *stream, VectorClock after);
/* Gives `stream` a hidden stream for a parallel branch, unless it has one. */
void expect_branches(Stream *stream);

/* Return whether operation number `time` of the stream in `slot` happens before the working
 * stream's current operation, or before what the host does next. */
bool stream_has_seen(size_t slot, size_t time);
bool host_has_seen(size_t slot, size_t time);

/* Each of these functions adds a happens-before edge. stream_waits_for makes the working stream
 * wait, and the others make the host wait. Python calls kernelgate_wait_for too. */
void stream_waits_for(const VectorClock *point);
void host_waits_for(const VectorClock *point);
void host_waits_for_all(void);
void kernelgate_wait_for(void *stream);
