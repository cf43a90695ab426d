/* Streams, the work that is put on them, and the graphs that capture it.
 *
 * All work is done at once, so nothing is ever waited for. Captured copies, fills and kernels are
 * done at once too, because later host code may need their values. They are undone when the capture
 * ends, and done again at each replay. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "regions.h"

typedef struct Graph Graph;
typedef struct Event Event;

/* `run` reads the one member of the union that belongs to it. */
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
  /* It is freed with the graph. */
  void *owned;
} Work;

void run_nothing(const Work *work);

/* A point in time, or in a capture: for each stream, how much of its work comes before. */
typedef struct {
  size_t *nodes, streams;
} VectorClock;

typedef struct {
  unsigned flags;
  int priority, device;
  /* The last graph that it captured into, its number there, and what it has waited for. */
  Graph *graph;
  size_t number;
  VectorClock clock;
  /* Outside captures: its place in such a count, from its first use on, and what it comes after. */
  size_t slot;
  VectorClock known;
} Stream;

struct Graph {
  struct Node *first, *last;
  size_t node_count;
  /* What the captured work overwrote, newest first. */
  struct Saved *saved;
  Regions saved_regions;
  long id;
  /* The graph itself, and its instances. */
  int users;

  /* Its capture. `next` is the one under way that began before it. */
  bool capturing, invalidated, has_blocking_stream;
  int mode;
  pthread_t thread;
  Stream *origin;
  VectorClock captured;
  Graph *next;
};

/* streams/streams.c. A `void *stream` is a handle, as the program has it. */

bool is_legacy_stream(void *stream);
Stream *stream_of(void *stream);
int device_of_stream(void *stream);
/* The graph that it is capturing into, or NULL. */
Graph *capture_of(void *stream);

Stream *new_stream(Stream stream);
/* Whether the program has made any that is not this one. */
bool has_other_streams(const Stream *stream);

/* Adds the work to the stream's capture, and returns false if there is none. */
bool capture_work(void *stream, Work work);
/* Does the work, unless it is captured. */
void submit(void *stream, Work work);
/* Does work that writes these bytes, also if it is captured. */
int submit_write(void *stream, Work work, void *written, size_t size);

/* streams/graphs.c */

/* It is being captured until it is finished. */
Graph *new_graph(void);
void finish_graph(Graph *graph);
void add_stream(Graph *graph, Stream *stream);
void add_node(Stream *stream, Work work);
/* What these bytes hold now comes back when the capture ends. */
void save_until_end(Graph *graph, void *start, size_t size);
void replay(const Graph *graph);
void release_graph(Graph *graph);

void clock_widen(VectorClock *clock, size_t streams);
void clock_join(VectorClock *clock, VectorClock to);
bool has_reached(VectorClock clock, VectorClock point);
void clock_clear(VectorClock *clock);

/* streams/clocks.c */

/* To the end of the block, what this thread does is one piece of that stream's work. */
#define WORKING_ON(stream) \
  Stream *outer_stream __attribute__((cleanup(end_work), unused)) = begin_work(stream)
Stream *begin_work(void *stream);
void end_work(Stream **outer);
/* NULL during a capture. */
Stream *working_stream(void);

/* Whether this work of the stream in that slot comes before the working stream's, or the host's. */
bool stream_has_seen(size_t slot, size_t time);
bool host_has_seen(size_t slot, size_t time);

/* The first is for the working stream. Python calls the last too. */
void stream_waits_for(const VectorClock *point);
void host_waits_for(const VectorClock *point);
void host_waits_for_all(void);
void kernelgate_wait_for(void *stream);
