/* Streams, the work that is put on them, and the graphs that capture that work.
 *
 * All work runs synchronously, so nothing is ever waited for. Captured copies, fills and kernels
 * run immediately too, because later host code may need their values. Their writes are undone when
 * the capture ends, and they run again at each replay. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "regions.h"

typedef struct Graph Graph;
typedef struct Event Event;

/* One operation on a stream. Each `run` function reads only its own member of the union. */
typedef struct Work {
  void (*run)(const struct Work *);
  union {
    struct {
      void *to;
      const void *from;
      size_t size;
    } copy;
    struct {
      void *to;
      size_t count, width;
      unsigned value;
    } fill;
    struct {
      void (*function)(void *);
      void *data;
    } host;
    long python_step;
    Event *event;
  };
  /* Memory that the work owns, and that is freed with the graph. */
  void *owned;
} Work;

void run_nothing(const Work *work);

/* A point in time, or in a capture. `nodes` has an entry for each of `streams` streams: the number
 * of that stream's operations that happen before the point. */
typedef struct {
  size_t *nodes, streams;
} VectorClock;

typedef struct {
  unsigned flags;
  int priority, device;
  /* The last graph that the stream was captured into, the stream's index in that graph's vector
   * clocks, and the captured work that happens before the stream's next node. */
  Graph *graph;
  size_t number;
  VectorClock clock;
  /* The stream's index in the vector clocks outside captures, which it gets at its first use, and
   * the work that happens before the stream's next operation. */
  size_t slot;
  VectorClock known;
} Stream;

struct Graph {
  struct Node *first, *last;
  size_t node_count;
  /* The bytes that the captured work overwrote, newest first. */
  struct Saved *saved;
  Regions saved_regions;
  long id;
  /* The reference count: one for the graph itself, and one for each instance. */
  int users;

  /* The state of the graph's capture. `next` links the captures under way, newest first. */
  bool capturing, invalidated, has_blocking_stream;
  int mode;
  pthread_t thread;
  Stream *origin;
  VectorClock captured;
  Graph *next;
};

/* streams/streams.c. A `void *stream` is a stream handle, as the program passes it. */

bool is_legacy_stream(void *stream);
Stream *stream_of(void *stream);
int device_of_stream(void *stream);
/* Returns the graph that `stream` is being captured into, or NULL. */
Graph *capture_of(void *stream);

Stream *new_stream(Stream stream);
/* Returns whether the program has created any stream other than `stream`. */
bool has_other_streams(const Stream *stream);

/* Adds the work to the stream's capture. Returns false if the stream is not being captured. */
bool capture_work(void *stream, Work work);
/* Runs the work or, if the stream is being captured, adds it to the capture. */
void submit(void *stream, Work work);
/* Runs work that writes the `size` bytes at `written`. Captured work runs too, and its writes are
 * undone when the capture ends. */
int submit_write(void *stream, Work work, void *written, size_t size);

/* streams/graphs.c */

/* Returns a new graph, which is being captured until finish_graph is called. */
Graph *new_graph(void);
void finish_graph(Graph *graph);
void add_stream(Graph *graph, Stream *stream);
void add_node(Stream *stream, Work work);
/* Saves the current contents of these bytes, to be restored when the capture ends. */
void save_until_end(Graph *graph, void *start, size_t size);
void replay(const Graph *graph);
void release_graph(Graph *graph);

/* streams/clocks.c */

void clock_widen(VectorClock *clock, size_t streams);
void clock_join(VectorClock *clock, VectorClock to);
bool has_reached(VectorClock clock, VectorClock point);
void clock_clear(VectorClock *clock);

/* Makes `stream` this thread's working stream to the end of the scope. All that the thread does in
 * that scope counts as one operation on the stream. */
#define WORKING_ON(stream) \
  Stream *outer_stream __attribute__((cleanup(end_work), unused)) = begin_work(stream)
Stream *begin_work(void *stream);
void end_work(Stream **outer);
/* Returns this thread's working stream, or NULL if that stream is being captured. */
Stream *working_stream(void);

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
