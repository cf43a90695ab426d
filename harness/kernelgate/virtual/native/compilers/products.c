/* What the wrappers of NVRTC and nvJitLink share: their options, and the report of a cubin. */
#include <stdlib.h>
#include <string.h>

#include "compilers.h"
#include "kernels.h"
#include "support.h"

static bool gives_lines(const char *option) {
  static const char *const flags[] = {
      "-lineinfo", "--generate-line-info", "-G", "--device-debug", "-g", NULL};
  for (const char *const *flag = flags; option && *flag; flag++) {
    if (strcmp(option, *flag) == 0) return true;
  }
  return false;
}

const char **with_line_info(const char *const *options, int *count) {
  const char **copy = allocated(calloc(*count + 2, sizeof *copy));
  bool has_lines = false;
  for (int at = 0; at < *count; at++) {
    copy[at] = options[at];
    has_lines |= gives_lines(options[at]);
  }
  if (!has_lines) copy[(*count)++] = "-lineinfo";
  return copy;
}

void report_cubin(const void *cubin, const Input *inputs, size_t count) {
  size_t size = size_of_image(cubin);
  AUTO_FREE char *payload = duplicate(cubin, size);
  AUTO_FREE char *sizes = format_text("%zu", size);
  for (const Input *input = inputs; input < inputs + count; input++) {
    payload = allocated(realloc(payload, size + input->size));
    memcpy(payload + size, input->data, input->size);
    size += input->size;
    AUTO_FREE char *earlier = sizes;
    sizes = format_text("%s %zu", earlier, input->size);
  }
  ask_made_cubin((MadeCubin){.payload_size = size, .sizes = sizes}, payload);
}
