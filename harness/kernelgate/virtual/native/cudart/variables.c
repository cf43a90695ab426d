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

/* Finds the bytes that a copy names in a variable. `of_host` is the one kind of copy with the host
 * that has the variable on the device's side. */
static int find_bytes(char **out, const void *symbol, size_t size, size_t offset, int kind,
                      int of_host) {
  const Variable *variable;
  *out = NULL;
  if (size) ensure_context();
  int code = size ? find_variable(symbol, offset + size, &variable) : cudaSuccess;
  if (code || !size) return code;
  *out = variable->address + offset;
  bool fits = kind == of_host || kind == cudaMemcpyDeviceToDevice || kind == cudaMemcpyDefault;
  return fits ? cudaSuccess : cudaErrorInvalidMemcpyDirection;
}

int rtMemcpyToSymbolAsync(const void *symbol, const void *from, size_t size, size_t offset,
                          int kind, void *stream) {
  char *to;
  int code = find_bytes(&to, symbol, size, offset, kind, cudaMemcpyHostToDevice);
  return code || !size ? code : copy_async(to, from, size, kind, stream);
}

int rtMemcpyFromSymbolAsync(void *to, const void *symbol, size_t size, size_t offset, int kind,
                            void *stream) {
  char *from;
  int code = find_bytes(&from, symbol, size, offset, kind, cudaMemcpyDeviceToHost);
  return code || !size ? code : copy_async(to, from, size, kind, stream);
}

int rtMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset, int kind) {
  char *to;
  int code = find_bytes(&to, symbol, size, offset, kind, cudaMemcpyHostToDevice);
  return code || !size ? code : copy_and_wait(to, from, size, kind);
}

int rtMemcpyFromSymbol(void *to, const void *symbol, size_t size, size_t offset, int kind) {
  char *from;
  int code = find_bytes(&from, symbol, size, offset, kind, cudaMemcpyDeviceToHost);
  return code || !size ? code : copy_and_wait(to, from, size, kind);
}
