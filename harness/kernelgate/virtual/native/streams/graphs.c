/* A graph is a list of work. The caller holds the lock, except for `replay` and `release_graph`. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "hook.h"
#include "nvidia.h"
#include "streams.h"
#include "support.h"

typedef struct Node {
  struct Node *next;
  Work work;
} Node;

typedef struct Saved {
  struct Saved *next;
  void *start, *contents;
  size_t size;
  /* The id of the allocation that holds `start`, which may be freed before the capture ends. */
  long allocation;
} Saved;

Graph *new_graph(void) {
  static long last_id;
  Graph graph = {.id = ++last_id, .users = 1, .capturing = true};
  kernelgate_captures++;
  return duplicate(&graph, sizeof graph);
}

void add_stream(Graph *graph, Stream *stream) {
  stream->graph = graph;
  stream->number = graph->captured.streams;
  clock_widen(&graph->captured, stream->number + 1);
  clock_clear(&stream->clock);
  clock_widen(&stream->clock, stream->number + 1);
  if (!(stream->flags & CU_STREAM_NON_BLOCKING)) graph->has_blocking_stream = true;
}

void finish_graph(Graph *graph) {
  clock_clear(&graph->captured);
  while (graph->saved) {
    Saved *saved = graph->saved;
    graph->saved = saved->next;
    if (allocation_at(saved->start).id == saved->allocation)
      memcpy(saved->start, saved->contents, saved->size);
    free(saved->contents);
    free(saved);
  }
  free(graph->saved_regions.each);
  graph->capturing = false;
  kernelgate_captures--;
}

void add_node(Stream *stream, Work work) {
  Graph *graph = stream->graph;
  stream->clock.nodes[stream->number] = ++graph->captured.nodes[stream->number];
  Node node = {.work = work};
  Node **end = graph->last ? &graph->last->next : &graph->first;
  graph->last = *end = duplicate(&node, sizeof node);
  graph->node_count++;
}

void save_until_end(Graph *graph, void *start, size_t size) {
  const Regions *known = &graph->saved_regions;
  size_t at = first_after(known, (uintptr_t)start);
  Region first = at < known->count ? known->each[at] : (Region){0};
  /* Bytes that are saved already need no second copy, since only the oldest copy counts. */
  if (first.start <= (uintptr_t)start && (uintptr_t)start + size <= first.start + first.size)
    return;
  add_region(&graph->saved_regions, (Region){(uintptr_t)start, size});
  Saved saved = {
      .next = graph->saved, .start = start, .contents = duplicate(start, size), .size = size};
  saved.allocation = allocation_at(start).id;
  graph->saved = duplicate(&saved, sizeof saved);
}

void replay(const Graph *graph) {
  for (const Node *node = graph->first; node; node = node->next) node->work.run(&node->work);
}

/* The last user frees the nodes. The Graph itself stays, since streams and events may still point
 * at it. */
void release_graph(Graph *graph) {
  LOCKED;
  if (--graph->users) return;
  while (graph->first) {
    Node *node = graph->first;
    graph->first = node->next;
    free(node->work.owned);
    free(node);
  }
}
