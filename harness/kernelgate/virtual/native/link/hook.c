/* The hook through which C calls this process's Python. `guest/hooks.py` sets the hook. */
#include "hook.h"

#include <stdlib.h>

typedef int Hook(int event, long argument, char *site, int room);

static Hook *hook;
int kernelgate_captures;

void kernelgate_hook(Hook *function) { hook = function; }

const char *running_test(void) { return getenv("PYTEST_CURRENT_TEST"); }

Site locate(HookEvent event, long argument, SiteBuffer *buffer) {
  Site site;
  buffer->text[0] = '\0';
  buffer->answer = hook ? hook(event, argument, buffer->text, sizeof buffer->text) : 0;
  decode(buffer->text, SITE_LAYOUT, &site);
  site.test = running_test();
  return site;
}

const char *name_tensor(uint64_t start, SiteBuffer *buffer) {
  buffer->text[0] = '\0';
  if (hook && start) hook(HOOK_NAME_TENSOR, start, buffer->text, sizeof buffer->text);
  return buffer->text;
}

int notify_python(HookEvent event, long argument) {
  return hook ? hook(event, argument, NULL, 0) : 0;
}
