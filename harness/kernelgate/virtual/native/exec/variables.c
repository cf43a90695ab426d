/* A module's __device__ and __constant__ variables. Each gets memory when it is first used. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "kernels.h"
#include "support.h"
#include "values.h"

Variable *variable_named(Module *module, const char *name) {
  LOCKED;
  for (Variable *each = module->variables; each; each = each->next) {
    if (strcmp(each->name, name) == 0) return each;
  }
  Variable variable = {.next = module->variables, .module = module, .name = duplicate_text(name)};
  return module->variables = duplicate(&variable, sizeof variable);
}

static int digit_of(char hex) { return hex <= '9' ? hex - '0' : hex - 'a' + 10; }

static void fill_in(Variable *variable, VariableReply reply) {
  for (size_t at = 0; at < variable->size && reply.initial[2 * at]; at++) {
    variable->address[at] =
        digit_of(reply.initial[2 * at]) << 4 | digit_of(reply.initial[2 * at + 1]);
  }
  AUTO_FREE char *pointers = duplicate_text(reply.pointers);
  char *rest = pointers;
  for (char *name; (name = strsep(&rest, " ")) && rest;) {
    size_t offset = strtoull(strsep(&rest, " "), NULL, 10);
    uint64_t address = strtoll(strsep(&rest, " "), NULL, 10);
    address += (uintptr_t)address_of(variable_named(variable->module, name));
    if (offset + sizeof address <= variable->size)
      memcpy(variable->address + offset, &address, sizeof address);
  }
}

char *address_of(Variable *variable) {
  long module = id_of(variable->module);
  LOCKED;
  if (variable->is_initialised) return variable->address;
  variable->is_initialised = true;
  VariableReply reply = ask_get_variable((GetVariable){.module = module, .name = variable->name});
  if (!variable->size) variable->size = reply.size;
  int type = reply.is_managed ? cudaMemoryTypeManaged : cudaMemoryTypeDevice;
  if (!variable->address) allocate((void **)&variable->address, variable->size, UNCOUNTED, type);
  if (!variable->address) return variable->is_initialised = false, NULL;
  fill_in(variable, reply);
  /* With no PTX, the variable's initial value is not known, so it counts as uncomputed too. */
  if (variable->is_uncomputed || reply.error)
    kernelgate_mark(region_at(variable->address, variable->size), true);
  return variable->address;
}

void mark_variables_uncomputed(Module *module) {
  for (Variable *each = module->variables; each; each = each->next) {
    each->is_uncomputed = each->is_output;
    if (each->is_output && each->address) mark_uncomputed(region_at(each->address, each->size));
  }
}
