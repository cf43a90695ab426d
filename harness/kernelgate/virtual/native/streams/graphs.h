/* Graphs: nodes of work, and the edges that order them.
 *
 * As in CUDA, only one thread may use a graph at a time. A capture holds the lock as it adds a
 * node, since several threads may feed one capture. */
#pragma once

#include "streams.h"

struct Node {
  Graph *graph;
  /* The node's place in `graph->nodes`. */
  size_t index;
  /* The node's unique id, and that of the node that it is a copy of. */
  long id, original;
  Work work;
  /* The number of nodes that share `work.owned`. */
  _Atomic int *sharers;
  Dependencies dependencies;
  /* The capture and the stream that added the node, or NULL. */
  const Capture *capture;
  const Stream *stream;
  bool is_disabled;
  /* The copy of a kernel's arguments that the program was last given, and its size in bytes. */
  void **shown;
  size_t shown_size;
};

typedef struct UserObject UserObject;

/* A Graph itself is never freed, so a call with a destroyed graph gets an error. */
struct Graph {
  /* The nodes are in the order of their creation, until sort_graph is called. */
  Node **nodes;
  size_t count, room;
  /* The graph's references to user objects. */
  struct Reference *references;
  int instances;
  bool is_being_captured, is_child, is_destroyed;
};

/* streams/graphs.c */

/* Returns the place of `node` among the dependencies, or their count if it is not one of them. */
size_t find_dependency(const Dependencies *all, const Node *node);
/* Adds `node`, unless it is a dependency already. `data` is NULL for an ordinary edge. */
void add_dependency(Dependencies *all, Node *node, const CUgraphEdgeData *data);
/* Adds each of `more`, whose `data` may be NULL. */
void add_dependencies(Dependencies *all, Dependencies more);
void remove_dependency(Dependencies *all, const Node *node);
void clear_dependencies(Dependencies *all);

Graph *new_graph(void);
/* Returns whether `graph` is a graph that has not been destroyed. */
bool is_graph(const Graph *graph);
Graph *copy_graph(const Graph *graph);
/* Destroying a graph may call the destructors of user objects, so the lock must not be held. */
void destroy_graph(Graph *graph);

/* The node takes over what the work owns, and the work's child graph. */
Node *add_node(Graph *graph, Work work, Dependencies after);
void set_work(Node *node, Work work);
/* Gives `node` the work of `other`, which is not a child graph's node. */
void share_work(Node *node, const Node *other);
void destroy_node(Node *node);
/* Returns the child graph of a node, or NULL if the node has another type. */
Graph *child_of(const Node *node);
/* Returns whether the graph or a child of it allocates or frees memory. */
bool has_memory_nodes(const Graph *graph);

/* streams/order.c */

/* Sets `marks[node->index]` for each node from which a path leads to a node that is marked. */
void mark_ancestors(const Graph *graph, bool *marks);
/* Puts each node of the graph and its children after its dependencies, and otherwise keeps their
 * order. Returns false if there is a cycle. */
bool sort_graph(Graph *graph);
/* Runs a sorted graph as part of the working stream's current operation. */
void replay(const Graph *graph);
/* Returns an id for the launch of a graph that this thread is in, or zero. */
long current_replay(void);

/* streams/user_objects.c. Each release may call the object's destructor. */

UserObject *new_user_object(void (*destroy)(void *), void *data, unsigned references);
void retain_object(UserObject *object, unsigned count);
void release_object(UserObject *object, unsigned count);
/* Moves `count` of the caller's references to the graph. */
void give_references(Graph *graph, UserObject *object, unsigned count);
/* Releases `count` of the graph's references to the object, or as many as the graph has. */
void release_references(Graph *graph, UserObject *object, unsigned count);
/* Gives `to` as many references to each object as `from` has, in place of its own. `from` may be
 * NULL. */
void replace_references(Graph *to, const Graph *from);
