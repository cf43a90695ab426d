/* The runtime: __device__ variables. A `symbol` is the address of a variable's host-side shadow. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "driver.h"
#include "errors.h"
#include "kernels.h"
#include "runtime.h"
#include "support.h"

enum { MANAGED_ALIGNMENT = 256 };

typedef struct Symbol {
  struct Symbol *next;
  const void *shadow;
  Variable *variable;
} Symbol;

static Symbol *symbols;

static Variable *add_symbol(Module *module, const void *shadow, const char *name, size_t size) {
  LOCKED;
  Symbol symbol = {.next = symbols, .shadow = shadow, .variable = variable_named(module, name)};
  symbols = duplicate(&symbol, sizeof symbol);
  symbol.variable->size = size;
  return symbol.variable;
}

void __cudaRegisterVar(Module *module, const void *symbol, UNUSED char *address, const char *name,
                       UNUSED int external, size_t size, int is_constant) {
  add_symbol(module, symbol, name, size)->is_output = !is_constant;
}

void __cudaRegisterManagedVar(Module *module, void **pointer, UNUSED char *address,
                              const char *name, UNUSED int external, size_t size) {
  if (posix_memalign(pointer, MANAGED_ALIGNMENT, size)) abort();
  Variable *variable = add_symbol(module, *pointer, name, size);
  variable->address = memset(*pointer, 0, size);
  variable->is_output = true;
  adopt_memory(*pointer, size, cudaMemoryTypeManaged);
}

/* Host code calls this before it first uses a __managed__ variable. */
char __cudaInitModule(Module *module) {
  for (Variable *each = module->variables; each; each = each->next) {
    if (each->address) address_of(each);
  }
  return true;
}

/* Finds and initialises the variable for `shadow`. Fails if it has fewer than `end` bytes. */
static int find_variable(const void *shadow, size_t end, const Variable **out) {
  Symbol *symbol = symbols;
  while (symbol && symbol->shadow != shadow) symbol = symbol->next;
  if (!symbol) {
    report_unregistered();
    return cudaErrorInvalidSymbol;
  }
  *out = symbol->variable;
  address_of(symbol->variable);
  return end > symbol->variable->size ? cudaErrorInvalidValue : cudaSuccess;
}

int rtGetSymbolAddress(void **out, const void *symbol) {
  const Variable *variable;
  int code = find_variable(symbol, 0, &variable);
  if (!code) *out = variable->address;
  return code;
}

int rtGetSymbolSize(size_t *out, const void *symbol) {
  const Variable *variable;
  int code = find_variable(symbol, 0, &variable);
  if (!code) *out = variable->size;
  return code;
}

int rtMemcpyToSymbolAsync(const void *symbol, const void *from, size_t size, size_t offset,
                          UNUSED int kind, void *stream) {
  const Variable *variable;
  int code = find_variable(symbol, offset + size, &variable);
  if (!code) code = copy_async(variable->address + offset, from, size, cudaMemcpyDefault, stream);
  return code;
}

int rtMemcpyFromSymbolAsync(void *to, const void *symbol, size_t size, size_t offset,
                            UNUSED int kind, void *stream) {
  const Variable *variable;
  int code = find_variable(symbol, offset + size, &variable);
  if (!code) code = copy_async(to, variable->address + offset, size, cudaMemcpyDefault, stream);
  return code;
}

int rtMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset) {
  const Variable *variable;
  int code = find_variable(symbol, offset + size, &variable);
  return code ? code : copy_and_wait(variable->address + offset, from, size, cudaMemcpyDefault);
}

int rtMemcpyFromSymbol(void *to, const void *symbol, size_t size, size_t offset) {
  const Variable *variable;
  int code = find_variable(symbol, offset + size, &variable);
  return code ? code : copy_and_wait(to, variable->address + offset, size, cudaMemcpyDefault);
}
