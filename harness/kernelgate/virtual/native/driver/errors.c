/* The driver: errors as text. */
#include "messages.h"
#include "nvidia.h"
#include "real_runtime.h"

int cuGetErrorString(int code, const char **out) {
  int error = ask_driver_error_name((DriverErrorName){.code = code}).error;
  *out = error ? NULL : runtime_error_string(code);
  return error;
}

int cuGetErrorName(int code, const char **out) {
  Text name = ask_driver_error_name((DriverErrorName){.code = code});
  *out = name.error ? NULL : name.value;
  return name.error;
}
