/* User objects: reference counts with a destructor, of which graphs may hold references. */
#include <stdlib.h>

#include "graphs.h"
#include "support.h"

struct UserObject {
  void (*destroy)(void *);
  void *data;
  _Atomic long references;
};

typedef struct Reference {
  struct Reference *next;
  UserObject *object;
  unsigned count;
} Reference;

UserObject *new_user_object(void (*destroy)(void *), void *data, unsigned references) {
  UserObject object = {destroy, data, references};
  return duplicate(&object, sizeof object);
}

void retain_object(UserObject *object, unsigned count) { object->references += count; }

void release_object(UserObject *object, unsigned count) {
  if ((object->references -= count) > 0) return;
  object->destroy(object->data);
  free(object);
}

static Reference **link_to(Graph *graph, const UserObject *object) {
  Reference **link = &graph->references;
  while (*link && (*link)->object != object) link = &(*link)->next;
  return link;
}

void give_references(Graph *graph, UserObject *object, unsigned count) {
  Reference **link = link_to(graph, object);
  if (!*link) *link = duplicate(&(Reference){.object = object}, sizeof(Reference));
  (*link)->count += count;
}

void release_references(Graph *graph, UserObject *object, unsigned count) {
  Reference **link = link_to(graph, object), *held = *link;
  if (!held) return;
  if (count > held->count) count = held->count;
  held->count -= count;
  if (!held->count) {
    *link = held->next;
    free(held);
  }
  release_object(object, count);
}

void replace_references(Graph *to, const Graph *from) {
  Graph former = {.references = to->references};
  to->references = NULL;
  for (const Reference *each = from ? from->references : NULL; each; each = each->next) {
    retain_object(each->object, each->count);
    give_references(to, each->object, each->count);
  }
  while (former.references)
    release_references(&former, former.references->object, former.references->count);
}
