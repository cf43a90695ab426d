/* The hook into this process's Python. Never call it under the lock. */
#pragma once

#include <stdint.h>

#include "messages.h"

/* How many graphs are being captured. Python reads it before it asks torch, which is slower. */
extern int kernelgate_captures;

/* Holds the texts of a Site. */
typedef struct {
  char text[2048];
  /* What the hook returned. */
  int answer;
} SiteBuffer;

/* The test that pytest is running, in this process or the one that started it. NULL if none is. */
const char *running_test(void);

/* The running test, and where Python is. The event is HOOK_LOCATE or HOOK_LAUNCHED. */
Site locate(HookEvent event, long argument, SiteBuffer *buffer);

/* What the running op calls the tensor whose storage starts here. Empty if it is not known. */
const char *name_tensor(uint64_t start, SiteBuffer *buffer);

/* Returns the hook's answer. With no Python, only the reads of unknown values are followed. */
int notify_python(HookEvent event, long argument);
