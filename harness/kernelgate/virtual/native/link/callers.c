/* Finds the library that an address or a call belongs to. */
#define _GNU_SOURCE
#include "callers.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { MAX_FRAMES = 64 };

char *library_at(const void *address) {
  Dl_info info;
  if (!dladdr(address, &info) || !info.dli_fname) return duplicate_text("");
  char *path = realpath(info.dli_fname, NULL);
  return path ? path : duplicate_text(info.dli_fname);
}

static bool contains_any(const char *path, const char *const *substrings) {
  for (; *substrings; substrings++) {
    if (strstr(path, *substrings)) return true;
  }
  return false;
}

char *calling_library(const char *const *skipped, const char **entry) {
  void *frames[MAX_FRAMES];
  int count = backtrace(frames, MAX_FRAMES);
  Dl_info own, info;
  dladdr(calling_library, &own);

  const void *found_base = NULL, *found_frame = NULL;
  if (entry) *entry = "";
  /* Frames ahead of this library's own belong to an interposed `backtrace`, such as ASan's. */
  int first = 0;
  while (first < count && dladdr(frames[first], &info) && info.dli_fbase != own.dli_fbase) first++;
  for (int i = first; i < count; i++) {
    if (!dladdr(frames[i], &info) || !info.dli_fname) continue;
    if (!found_base && info.dli_fbase != own.dli_fbase && !contains_any(info.dli_fname, skipped)) {
      found_base = info.dli_fbase;
      found_frame = frames[i];
    }
    if (entry && found_frame && info.dli_fbase == found_base && info.dli_sname)
      *entry = info.dli_sname;
  }
  return found_frame ? library_at(found_frame) : duplicate_text("");
}
