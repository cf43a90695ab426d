/* NVIDIA's real runtime is loaded too, but the program's calls never reach it, since this library
 * comes first in the lookup order. It is still asked for its version and its error strings. */
#pragma once

#include <stdbool.h>

/* A CUDA version is 1000 * major + 10 * minor. */
enum {
  VERSION_PER_MAJOR = 1000,
  CUDA_12_0 = 12000,
  CUDA_12_3 = 12030,
  CUDA_13_0 = 13000,
};

int runtime_version(void);
const char *runtime_error_name(int code);
const char *runtime_error_string(int code);

/* Returns whether this thread is inside a call that we made to the real runtime. The real runtime
 * probes the driver first, and those driver calls must not become findings. */
bool is_inside_real_runtime(void);
