/* The state behind a cublasHandle_t. */
#pragma once

typedef struct {
  void *stream;
  int pointer_mode, math_mode;
} Handle;
