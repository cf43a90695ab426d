/* The driver: user objects, and the references that graphs hold to them. */
#include <limits.h>

#include "graphs.h"

static bool is_count(unsigned count) { return count && count <= INT_MAX; }

int cuUserObjectCreate(UserObject **out, void *data, void (*destroy)(void *), unsigned count,
                       unsigned flags) {
  if (!out || !destroy || !is_count(count) || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  *out = new_user_object(destroy, data, count);
  return CUDA_SUCCESS;
}

int cuUserObjectRetain(UserObject *object, unsigned count) {
  if (!object || !is_count(count)) return CUDA_ERROR_INVALID_VALUE;
  retain_object(object, count);
  return CUDA_SUCCESS;
}

int cuUserObjectRelease(UserObject *object, unsigned count) {
  if (!object || !is_count(count)) return CUDA_ERROR_INVALID_VALUE;
  release_object(object, count);
  return CUDA_SUCCESS;
}

int cuGraphRetainUserObject(Graph *graph, UserObject *object, unsigned count, unsigned flags) {
  if (!is_graph(graph) || !object || !is_count(count) || flags > CU_GRAPH_USER_OBJECT_MOVE)
    return CUDA_ERROR_INVALID_VALUE;
  if (flags != CU_GRAPH_USER_OBJECT_MOVE) retain_object(object, count);
  give_references(graph, object, count);
  return CUDA_SUCCESS;
}

int cuGraphReleaseUserObject(Graph *graph, UserObject *object, unsigned count) {
  if (!is_graph(graph) || !object || !is_count(count)) return CUDA_ERROR_INVALID_VALUE;
  release_references(graph, object, count);
  return CUDA_SUCCESS;
}
