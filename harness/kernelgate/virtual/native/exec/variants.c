/* Loads kernel variants: the shared libraries that the device server's JIT compiles kernels
 * into. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"
#include "running.h"
#include "sampling.h"
#include "support.h"

Heap device_heap = {.size = 8 << 20};

static void read_parameters(KernelVariant *variant, const char *text) {
  Parameter each;
  int may_write, length;
  while (sscanf(text, "%u %u %d%n", &each.offset, &each.size, &may_write, &length) == 3) {
    each.may_write = may_write;
    variant->parameters =
        allocated(realloc(variant->parameters, ++variant->parameter_count * sizeof each));
    variant->parameters[variant->parameter_count - 1] = each;
    if (each.offset + each.size > variant->parameter_bytes)
      variant->parameter_bytes = each.offset + each.size;
    text += length;
  }
}

/* Maps the file of coverage flags. The device server reads the same file, so no coverage is lost if
 * this process is killed. */
static uint8_t *map_flags(const char *path, size_t count) {
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return NULL;
  void *flags = mmap(NULL, count + 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return flags == MAP_FAILED ? NULL : flags;
}

static bool open_library(KernelVariant *variant, VariantReply reply) {
  void *library = dlopen(reply.library, RTLD_NOW | RTLD_LOCAL);
  const Program *program = library ? dlsym(library, "kernelgate_program") : NULL;
  uint8_t *covered = program ? map_flags(reply.coverage, program->covered) : NULL;
  if (!covered) {
    const char *cause = program ? strerror(errno) : dlerror();
    tell_not_loaded((NotLoaded){.library = reply.library, .cause = cause}, GO_ON);
    return false;
  }
  uint64_t *variables = allocated(calloc(program->variable_count + 1, sizeof *variables));
  for (uint32_t at = 0; at < program->variable_count; at++) {
    variables[at] = (uintptr_t)address_of(variable_named(variant->module, program->variables[at]));
  }
  variant->run = (RunGrid *)dlsym(library, "kg_run");
  variant->grid = (Grid){
      .program = program,
      .heap = &device_heap,
      .sms = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .variables = variables,
      .covered = covered,
      .find = find_region,
      .output = stdout,
      .budget = reply.budget,
      .hooks = reply.is_checked ? &SANITIZER_HOOKS : NULL,
      .is_seeded = reply.seed >= 0,
      .seed = reply.seed >= 0 ? reply.seed : 0,
  };
  return true;
}

static KernelVariant *known_variant(const Kernel *kernel, long id) {
  LOCKED;
  KernelVariant *variant = kernel->variants;
  while (variant && variant->id != id) variant = variant->next;
  return variant;
}

KernelVariant *variant_of(Kernel *kernel, long id) {
  id = id_to_run(id);
  KernelVariant *known = known_variant(kernel, id);
  if (known) return known;
  VariantReply reply = ask_get_variant((GetVariant){.id = id});
  KernelVariant variant = {
      .id = id,
      .module = kernel->module,
      .status = reply.error ? LAUNCH_NOT_LOADED : reply.status,
      .seconds = reply.seconds,
      .knows_parameters = reply.knows_parameters,
  };
  read_parameters(&variant, reply.parameters);
  if (*reply.library && !open_library(&variant, reply)) variant.status = LAUNCH_NOT_LOADED;
  LOCKED;
  variant.next = kernel->variants;
  return kernel->variants = duplicate(&variant, sizeof variant);
}
