/* The list of devices, and their properties as the device server gives them. */
#include "device.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "messages.h"
#include "nvidia.h"
#include "support.h"

enum { DECIMAL = 10, HEXADECIMAL = 16 };

static int visible[MAX_DEVICES], visible_count = -1;
static __thread int current;

int machine_devices(void) {
  const char *given = getenv("KERNELGATE_DEVICES");
  int count = given ? atoi(given) : 1;
  return count >= 1 && count <= MAX_DEVICES ? count : 1;
}

/* Returns the number of the device that `name` stands for, or NO_DEVICE. `name` is a number, or the
 * start of a UUID. */
static int device_named(const char *name) {
  char *end, uuid[UUID_TEXT];
  long number = strtol(name, &end, DECIMAL);
  if (end != name) return number >= 0 && number < machine_devices() ? number : NO_DEVICE;
  for (number = 0; number < machine_devices(); number++) {
    format_device_uuid(uuid, number);
    if (starts_with(uuid, name)) return number;
  }
  return NO_DEVICE;
}

static void read_visible(void) {
  const char *given = getenv("CUDA_VISIBLE_DEVICES");
  visible_count = 0;
  /* A machine with one device accepts any device name, since a script may name whichever device it
   * uses on its own machine. */
  if (!given || (machine_devices() == 1 && *given && *given != '-')) {
    for (; visible_count < machine_devices(); visible_count++)
      visible[visible_count] = visible_count;
    return;
  }
  AUTO_FREE char *list = duplicate_text(given);
  char *rest;
  for (char *name = strtok_r(list, ", ", &rest); name && visible_count < machine_devices();
       name = strtok_r(NULL, ", ", &rest)) {
    int number = device_named(name);
    if (number == NO_DEVICE) return;
    visible[visible_count++] = number;
  }
}

/* Reads CUDA_VISIBLE_DEVICES only once, as the real driver does. */
int visible_devices(void) {
  LOCKED;
  if (visible_count < 0) read_visible();
  return visible_count;
}

bool is_visible(int ordinal) { return ordinal >= 0 && ordinal < visible_devices(); }
int number_of(int ordinal) { return is_visible(ordinal) ? visible[ordinal] : NO_DEVICE; }

int current_device(void) { return current; }
void set_current_device(int ordinal) { current = ordinal; }

int enter_device(int ordinal) {
  int outer = current;
  current = ordinal;
  return outer;
}

void leave_device(const int *outer) { current = *outer; }

int device_attribute(int attribute) {
  return ask_device_attribute((DeviceAttribute){.attribute = attribute}).value;
}

int device_capability(void) {
  static int known;
  if (!known) {
    known = 10 * device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  }
  return known;
}

size_t total_memory(void) { return ask_device_memory().value; }

static void copy_from_hex(unsigned char *out, const char *hex) {
  for (; *hex; hex += 2) {
    const char pair[] = {hex[0], hex[1], '\0'};
    *out++ = strtol(pair, NULL, HEXADECIMAL);
  }
}

void copy_device_uuid(void *out, int number) {
  copy_from_hex(out, ask_device_uuid((DeviceUuid){.number = number}).value);
}

void format_device_uuid(char out[UUID_TEXT], int number) {
  const char *digit = ask_device_uuid((DeviceUuid){.number = number}).value;
  strcpy(out, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
  for (char *at = out; *at && *digit; at++) {
    if (*at == 'x') *at = *digit++;
  }
}

void copy_device_properties(void *out, int cuda_major, int number) {
  DeviceProperties question = {.cuda_major = cuda_major, .number = number};
  copy_from_hex(out, ask_device_properties(question).value);
}
