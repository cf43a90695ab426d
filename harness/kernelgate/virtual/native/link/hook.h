/* The hook through which C calls this process's Python. Never call the hook under the lock. */
#pragma once

#include <stdint.h>

#include "messages.h"

/* The number of graphs that are being captured. Python reads this count before it asks torch, which
 * is slower. */
extern int kernelgate_captures;

/* The buffer that the strings of a Site point into. */
typedef struct {
  char text[2048];
  /* What the hook returned. */
  int answer;
} SiteBuffer;

/* Returns the test that pytest is running, in this process or the one that started it, or NULL. */
const char *running_test(void);

/* Returns the running test and Python's call site. `event` is HOOK_LOCATE or HOOK_LAUNCHED. */
Site locate(HookEvent event, long argument, SiteBuffer *buffer);

/* Returns the running op's name for the tensor whose storage begins at `start`, or an empty string
 * if the name is not known. */
const char *name_tensor(uint64_t start, SiteBuffer *buffer);

/* Calls the hook and returns its answer, or zero in a process with no hook. */
int notify_python(HookEvent event, long argument);
