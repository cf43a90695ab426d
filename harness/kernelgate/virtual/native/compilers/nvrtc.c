/* Wraps NVRTC. A program that was compiled to a cubin still has its PTX. */
#include <stdlib.h>

#include "compilers.h"
#include "dry_runs.h"
#include "nvidia.h"
#include "support.h"

typedef int Compile(void *program, int count, const char *const *options);
typedef int GetSize(void *program, size_t *out);
typedef int Get(void *program, char *out);

int compile_program(const Original *original, void *program, int count,
                    const char *const *options) {
  Compile *compile = original->function;
  if (is_dry_run()) return kernelgate_stop_dry_run(DRY_RUN_ACCEPTED);
  if (count < 0 || (count && !options)) return compile(program, count, options);
  const char **all = with_line_info(options, &count);
  int code = compile(program, count, all);
  free(all);
  return code;
}

static size_t size_from(const Original *original, const char *function, void *program) {
  GetSize *get_size = beside(original, function);
  size_t size;
  return get_size(program, &size) ? 0 : size;
}

int get_program_cubin(const Original *original, void *program, char *cubin) {
  Get *get_cubin = original->function, *get_ptx = beside(original, "nvrtcGetPTX");
  int code = get_cubin(program, cubin);
  /* A program for a virtual arch has no cubin, and the call then succeeds and writes nothing. */
  if (code || !size_from(original, "nvrtcGetCUBINSize", program)) return code;
  size_t size = size_from(original, "nvrtcGetPTXSize", program);
  AUTO_FREE char *ptx = allocated(malloc(size + 1));
  if (!get_ptx(program, ptx)) report_cubin(cubin, &(Input){NVJITLINK_INPUT_PTX, ptx, size}, 1);
  return code;
}
