/* Contexts, and each thread's stack of them.
 *
 * A context owns nothing here: memory, streams and modules belong to its device. It decides only
 * which device is current, and whether a call of the driver may be made at all. */
#pragma once

#include <stdbool.h>

/* A Context is never freed, since another thread's stack may still hold it. */
typedef struct {
  int device;
  unsigned flags;
  bool is_primary, is_destroyed;
  /* How often a primary context has been retained, and whether the runtime is among those. */
  int references;
  bool is_runtimes;
} Context;

Context *primary_context(int device);
/* Returns the top of this thread's stack, or NULL. */
Context *current_context(void);
void push_context(Context *context);
Context *pop_context(void);
/* Replaces the top of the stack, or pops it if `context` is NULL. */
void set_context(Context *context);
/* Returns the error of a call that needs a current context. */
int check_context(void);

/* Retains a device's primary context for the runtime, which does so only once. */
Context *runtime_context(int device);
/* Makes that context current, as cudaSetDevice does. */
void choose_device(int device);
/* Gives this thread the runtime's context unless it has one, as most of the runtime's calls do. */
void ensure_context(void);
