/* The order that a graph's edges give its nodes, and the replay that follows that order.
 *
 * The nodes run one at a time. Each has the vector clock of its dependencies alone, so two nodes
 * with no path between them race just as two streams do. A graph can be a chain of any length, so
 * no walk here recurses along edges. */
#include <stdlib.h>

#include "graphs.h"
#include "support.h"

static __thread long running_replay;

static void *array_for(const Graph *graph, size_t size) {
  return allocated(calloc(graph->count + 1, size));
}

void mark_ancestors(const Graph *graph, bool *marks) {
  const Node **stack = array_for(graph, sizeof *stack);
  size_t depth = 0;
  for (size_t at = 0; at < graph->count; at++) {
    if (marks[at]) stack[depth++] = graph->nodes[at];
  }
  while (depth) {
    const Dependencies *after = &stack[--depth]->dependencies;
    for (size_t at = 0; at < after->count; at++) {
      const Node *node = after->nodes[at];
      if (!marks[node->index]) stack[depth++] = node;
      marks[node->index] = true;
    }
  }
  free(stack);
}

/* The state of a node in a depth-first search. */
typedef struct {
  enum { UNSEEN, ON_THE_PATH, SORTED } stage;
  size_t next_edge;
  Node *reached_from;
} Visit;

/* Appends the ancestors of `node` that are not sorted yet, and then `node`. Returns the new end of
 * the list, or NULL if there is a cycle. */
static Node **append_sorted(Node **end, Node *node, Visit *visits) {
  while (node && visits[node->index].stage != SORTED) {
    Visit *visit = &visits[node->index];
    visit->stage = ON_THE_PATH;
    if (visit->next_edge == node->dependencies.count) {
      visit->stage = SORTED;
      *end++ = node;
      node = visit->reached_from;
      continue;
    }
    Node *before = node->dependencies.nodes[visit->next_edge++];
    if (visits[before->index].stage == ON_THE_PATH) return NULL;
    if (visits[before->index].stage == SORTED) continue;
    visits[before->index].reached_from = node;
    node = before;
  }
  return end;
}

bool sort_graph(Graph *graph) {
  Visit *visits = array_for(graph, sizeof *visits);
  Node **sorted = array_for(graph, sizeof *sorted), **end = sorted;
  for (size_t at = 0; end && at < graph->count; at++) {
    Graph *child = child_of(graph->nodes[at]);
    end = child && !sort_graph(child) ? NULL : append_sorted(end, graph->nodes[at], visits);
  }
  bool is_acyclic = end;
  for (size_t at = 0; is_acyclic && at < graph->count; at++) {
    graph->nodes[at] = sorted[at];
    sorted[at]->index = at;
  }
  free(sorted);
  free(visits);
  return is_acyclic;
}

static bool is_chain(const Graph *graph) {
  for (size_t at = 1; at < graph->count; at++) {
    const Dependencies *after = &graph->nodes[at]->dependencies;
    if (find_dependency(after, graph->nodes[at - 1]) == after->count) return false;
  }
  return true;
}

static void run_node(const Node *node) {
  if (!node->is_disabled) node->work.run(&node->work);
}

static void replay_branches(const Graph *graph) {
  Stream *stream = working_stream();
  VectorClock start = {0}, *ends = array_for(graph, sizeof *ends);
  /* A kernel that polls is not hung while another branch could still write to its flag. */
  expect_branches(stream);
  join_working_clock(&start);
  for (size_t at = 0; at < graph->count; at++) {
    const Dependencies *after = &graph->nodes[at]->dependencies;
    clock_join(&ends[at], start);
    for (size_t edge = 0; edge < after->count; edge++)
      clock_join(&ends[at], ends[after->nodes[edge]->index]);
    Stream *outer = begin_branch(stream, ends[at]);
    run_node(graph->nodes[at]);
    join_working_clock(&ends[at]);
    end_work(&outer);
  }
  for (size_t at = 0; at < graph->count; at++) {
    stream_waits_for(&ends[at]);
    clock_clear(&ends[at]);
  }
  clock_clear(&start);
  free(ends);
}

void replay(const Graph *graph) {
  static _Atomic long last_id;
  long outer = running_replay;
  if (!outer) running_replay = ++last_id;
  if (is_chain(graph)) {
    for (size_t at = 0; at < graph->count; at++) run_node(graph->nodes[at]);
  } else {
    replay_branches(graph);
  }
  running_replay = outer;
}

long current_replay(void) { return running_replay; }
