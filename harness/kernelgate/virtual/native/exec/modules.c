/* Measures images of device code, and sends them to the device server. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "callers.h"
#include "kernels.h"
#include "support.h"

/* The start of a fatbin, for which NVIDIA publishes no header file. `binary/fatbin.py` reads the
 * rest of the format. */
typedef struct {
  uint32_t magic;
  uint16_t version, header_size;
  uint64_t entries_size;
} FatbinHeader;

static const uint32_t FATBIN_MAGIC = 0xba55ed50;

/* Uses strncmp, which stops at the end of a PTX string that is shorter than the magic number. */
static bool has_magic(const void *image, uint32_t magic) {
  return strncmp(image, (const char *)&magic, sizeof magic) == 0;
}

static size_t size_of_fatbin(const void *image) {
  FatbinHeader header;
  memcpy(&header, image, sizeof header);
  return header.header_size + header.entries_size;
}

/* A cubin ends with either its section header table or its program header table. */
static size_t size_of_cubin(const void *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  size_t sections_end = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
  size_t segments_end = header.e_phoff + (size_t)header.e_phnum * header.e_phentsize;
  return sections_end > segments_end ? sections_end : segments_end;
}

size_t size_of_image(const void *image) {
  if (has_magic(image, FATBIN_MAGIC)) return size_of_fatbin(image);
  return starts_with(image, ELFMAG) ? size_of_cubin(image) : strlen(image);
}

char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  fseek(file, 0, SEEK_END);
  long end = ftell(file);
  rewind(file);
  /* The zeros after the contents terminate PTX text, and complete a header that is cut short. */
  char *data = end < 0 ? NULL : calloc(1, end + sizeof(Elf64_Ehdr));
  *size = data ? fread(data, 1, end, file) : 0;
  fclose(file);
  return data;
}

Module *new_module(const void *image) {
  Module module = {.image = image};
  if (has_magic(image, FATBINC_MAGIC)) module.image = ((const __fatBinC_Wrapper_t *)image)->data;
  return duplicate(&module, sizeof module);
}

Decision send_module(Module *module, const char *library) {
  LOCKED;
  LoadModule question = {
      .payload_size = size_of_image(module->image),
      .library = library,
      .triton_cache = getenv("TRITON_CACHE_DIR"),
  };
  ModuleReply reply = ask_load_module(question, module->image);
  module->id = reply.module;
  module->image = NULL;
  return reply.decision;
}

long id_of(Module *module) {
  const void *image = module->image;
  /* library_at is called outside our lock, because it takes the dynamic loader's lock, which a
   * library holds while it registers its kernels. */
  AUTO_FREE char *library = image ? library_at(image) : NULL;
  LOCKED;
  if (module->image) send_module(module, library);
  return module->id;
}
