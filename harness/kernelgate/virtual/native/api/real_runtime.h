/* NVIDIA's runtime is loaded too, and never reached, since this library comes ahead of it.
 * It still knows its own version, and the texts of its errors. */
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

/* Whether it is answering for us on this thread. It probes the driver first, which is no finding.
 */
bool is_inside_real_runtime(void);
