/* Keeps the contexts, and keeps a thread's current device equal to that of its current context. */
#include "contexts.h"

#include <stdlib.h>

#include "device.h"
#include "nvidia.h"
#include "support.h"

typedef struct Pushed {
  struct Pushed *below;
  Context *context;
} Pushed;

/* The top entry of the stack is not on the heap, so a thread that never pushes leaks nothing. */
static __thread Pushed top;
/* The device that the runtime uses while the stack is empty. */
static __thread int chosen_device;

Context *primary_context(int device) {
  static Context primaries[MAX_DEVICES];
  primaries[device].device = device;
  primaries[device].is_primary = true;
  return &primaries[device];
}

Context *current_context(void) { return top.context; }

void push_context(Context *context) {
  top = (Pushed){top.context ? duplicate(&top, sizeof top) : NULL, context};
  set_current_device(context->device);
}

Context *pop_context(void) {
  Pushed popped = top;
  top = popped.below ? *popped.below : (Pushed){0};
  free(popped.below);
  set_current_device(top.context ? top.context->device : chosen_device);
  return popped.context;
}

void set_context(Context *context) {
  pop_context();
  if (context) push_context(context);
}

int check_context(void) {
  if (!top.context) return CUDA_ERROR_INVALID_CONTEXT;
  return top.context->is_destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

Context *runtime_context(int device) {
  LOCKED;
  Context *context = primary_context(device);
  context->references += !context->is_runtimes;
  context->is_runtimes = true;
  return context;
}

void choose_device(int device) {
  chosen_device = device;
  set_context(runtime_context(device));
}

void ensure_context(void) {
  if (!top.context) push_context(runtime_context(current_device()));
}
