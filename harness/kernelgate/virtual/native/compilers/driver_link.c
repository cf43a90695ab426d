/* The driver's linker, cuLink*. The real nvJitLink does its work, so the cubin is valid for a real
 * GPU, and the logs are those of NVIDIA's linker. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compilers.h"
#include "device.h"
#include "errors.h"
#include "messages.h"
#include "nvidia.h"
#include "support.h"

enum { FIRST_SPECIFIC_ARCH = 90, MAX_OPTIONS = 3 };

/* A log's buffer, and the option's value through which the caller learns the log's length. */
typedef struct {
  char *buffer;
  size_t room;
  void **filled;
} Log;

typedef struct {
  Original create;
  void *handle;
  Log info, errors;
  void *cubin;
  size_t size;
} LinkState;

static Original original_of(const LinkState *state, const char *name) {
  return (Original){beside(&state->create, name), name};
}

/* Returns nvJitLink's "Info" or "Error" log, which the caller frees. */
static char *read_log(const LinkState *state, const char *kind) {
  AUTO_FREE char *size_action = format_text("Get%sLogSize", kind);
  AUTO_FREE char *action = format_text("Get%sLog", kind);
  int (*get_size)(void *, size_t *) = link_function(&state->create, size_action);
  int (*get)(void *, char *) = link_function(&state->create, action);
  size_t size;
  if (get_size(state->handle, &size)) size = 0;
  char *text = allocated(calloc(1, size + 1));
  if (size) get(state->handle, text);
  return text;
}

static void write_log(Log log, const char *text) {
  if (!log.buffer || !log.room) return;
  snprintf(log.buffer, log.room, "%s", text);
  *log.filled = (void *)strlen(log.buffer);
}

/* Fills the caller's logs, and returns the driver's error code for nvJitLink's `result`. */
static int conclude(const LinkState *state, int result) {
  AUTO_FREE char *info = read_log(state, "Info");
  AUTO_FREE char *errors = read_log(state, "Error");
  write_log(state->info, info);
  write_log(state->errors, errors);
  if (!result) return CUDA_SUCCESS;
  if (strstr(errors, "Unsupported .version"))
    return unmodelled_in_driver("cuLink with PTX that is newer than this machine's nvJitLink");
  if (strstr(errors, "Undefined reference")) return CUDA_ERROR_NOT_FOUND;
  return result == NVJITLINK_ERROR_PTX_COMPILE ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_INVALID_IMAGE;
}

/* Returns the option for a CUjit_target, or for the device if that is zero. The device's own arch
 * gets the suffix `a`, since the driver accepts arch-specific inputs. */
static char *arch_option(unsigned target) {
  unsigned arch =
      target ? target % CU_COMPUTE_ACCELERATED_TARGET_BASE : (unsigned)device_capability();
  bool is_specific =
      target ? target & CU_COMPUTE_ACCELERATED_TARGET_BASE : arch >= FIRST_SPECIFIC_ARCH;
  return format_text("-arch=sm_%u%s", arch, is_specific ? "a" : "");
}

int cuLinkCreate_v2(unsigned count, const int *options, void **values, LinkState **out) {
  if (!out || (count && (!options || !values))) return CUDA_ERROR_INVALID_VALUE;
  const char *path = ask_find_linker().value;
  void *library = *path ? dlopen(path, RTLD_NOW) : NULL;
  LinkState state = {.create.name = "nvJitLinkCreate"};
  state.create.function = library ? real_symbol(library, state.create.name) : NULL;
  if (!state.create.function)
    return unmodelled_in_driver("cuLink without nvJitLink, which pip has as nvidia-nvjitlink");

  unsigned target = 0, registers = 0;
  bool is_verbose = false;
  for (unsigned at = 0; at < count; at++) {
    unsigned number = (uintptr_t)values[at];
    bool is_info = options[at] <= CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES;
    Log *log = is_info ? &state.info : &state.errors;
    switch (options[at]) {
      case CU_JIT_INFO_LOG_BUFFER:
      case CU_JIT_ERROR_LOG_BUFFER:
        log->buffer = values[at];
        break;
      case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        log->room = number;
        log->filled = &values[at];
        break;
      case CU_JIT_TARGET:
        target = number;
        break;
      case CU_JIT_MAX_REGISTERS:
        registers = number;
        break;
      case CU_JIT_LOG_VERBOSE:
        is_verbose = number;
        break;
    }
  }

  AUTO_FREE char *arch = arch_option(target);
  AUTO_FREE char *limit = format_text("-maxrregcount=%u", registers);
  const char *words[MAX_OPTIONS] = {arch};
  int used = 1;
  if (registers) words[used++] = limit;
  if (is_verbose) words[used++] = "-verbose";
  if (create_link(&state.create, &state.handle, used, words))
    return unmodelled_in_driver("cuLink for an arch that this machine's nvJitLink lacks");
  *out = duplicate(&state, sizeof state);
  return CUDA_SUCCESS;
}

/* Returns the nvJitLinkInputType for a CUjitInputType, or zero if the driver takes no such input.
 */
static int input_type(unsigned type) {
  static const int types[] = {
      [CU_JIT_INPUT_CUBIN] = NVJITLINK_INPUT_CUBIN,
      [CU_JIT_INPUT_PTX] = NVJITLINK_INPUT_PTX,
      [CU_JIT_INPUT_FATBINARY] = NVJITLINK_INPUT_FATBIN,
      [CU_JIT_INPUT_OBJECT] = NVJITLINK_INPUT_OBJECT,
      [CU_JIT_INPUT_LIBRARY] = NVJITLINK_INPUT_LIBRARY,
  };
  return type <= CU_JIT_INPUT_LIBRARY ? types[type] : 0;
}

int cuLinkAddData_v2(LinkState *state, unsigned type, const void *data, size_t size,
                     const char *name) {
  if (!state) return CUDA_ERROR_INVALID_HANDLE;
  if (!data || !size || !input_type(type)) return CUDA_ERROR_INVALID_VALUE;
  Original add = original_of(state, "nvJitLinkAddData");
  return conclude(state, add_link_data(&add, state->handle, input_type(type), data, size, name));
}

int cuLinkAddFile_v2(LinkState *state, unsigned type, const char *path) {
  if (!state) return CUDA_ERROR_INVALID_HANDLE;
  if (!path || !input_type(type)) return CUDA_ERROR_INVALID_VALUE;
  if (access(path, R_OK)) return CUDA_ERROR_FILE_NOT_FOUND;
  Original add = original_of(state, "nvJitLinkAddFile");
  return conclude(state, add_link_file(&add, state->handle, input_type(type), path));
}

static int complete(LinkState *state) {
  int (*link)(void *) = link_function(&state->create, "Complete");
  int (*get_size)(void *, size_t *) = link_function(&state->create, "GetLinkedCubinSize");
  Original get = original_of(state, "nvJitLinkGetLinkedCubin");
  int result = link(state->handle);
  if (!result) result = get_size(state->handle, &state->size);
  if (result) return result;
  state->cubin = allocated(malloc(state->size));
  return get_linked_cubin(&get, state->handle, state->cubin);
}

int cuLinkComplete(LinkState *state, void **cubin, size_t *size) {
  if (!state) return CUDA_ERROR_INVALID_HANDLE;
  int code = state->cubin ? CUDA_SUCCESS : conclude(state, complete(state));
  if (!code && cubin) *cubin = state->cubin;
  if (!code && size) *size = state->size;
  return code;
}

int cuLinkDestroy(LinkState *state) {
  if (!state) return CUDA_ERROR_INVALID_HANDLE;
  Original destroy = original_of(state, "nvJitLinkDestroy");
  destroy_link(&destroy, &state->handle);
  free(state->cubin);
  free(state);
  return CUDA_SUCCESS;
}
