/* Helpers for strings, copies and page sizes. */
#define _GNU_SOURCE
#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void free_text(char **text) { free(*text); }

char *format_text(const char *format, ...) {
  char *made;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&made, format, arguments) < 0) abort();
  va_end(arguments);
  return made;
}

void *duplicate(const void *data, size_t size) { return memcpy(malloc(size), data, size); }

bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

size_t page_size(void) { return sysconf(_SC_PAGESIZE); }
size_t whole_pages(size_t size) { return (size + page_size() - 1) / page_size() * page_size(); }
