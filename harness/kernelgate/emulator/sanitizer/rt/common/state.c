/* The functions on the shared state that belong to no one check. */
#include "state.h"

#include <stdlib.h>
#include <string.h>

void *with_room(void *memory, size_t *room, size_t size) {
  if (size <= *room) return memory;
  free(memory);
  memory = calloc(size, 1);
  *room = memory ? size : 0;
  return memory;
}

uint64_t parameter_at(const Run *run, int32_t offset) {
  uint64_t value;
  if (offset >= FIRST_VARIABLE) return run->grid->variables[offset - FIRST_VARIABLE];
  memcpy(&value, (const char *)run->grid->parameters + offset, sizeof value);
  return value;
}
