/* The virtual devices, which are all alike. The device server knows their properties.
 *
 * A device has a number in the machine, which NVML uses, and an ordinal among the devices that
 * CUDA_VISIBLE_DEVICES shows, which CUDA uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DEVICES = 8, NO_DEVICE = -1, UUID_TEXT = 41 };

/* The printf format of a PCI bus id. Its argument is the device's number. */
#define PCI_BUS_ID "0000:%02X:00.0"

int machine_devices(void);
int visible_devices(void);
/* Returns the number of the device with this ordinal, or NO_DEVICE if no such device is visible. */
int number_of(int ordinal);
bool is_visible(int ordinal);

/* Returns the ordinal of this thread's current device. */
int current_device(void);
void set_current_device(int ordinal);
/* Makes a device current to the end of the scope. */
#define ON_DEVICE(ordinal) \
  int outer_device __attribute__((cleanup(leave_device), unused)) = enter_device(ordinal)
int enter_device(int ordinal);
void leave_device(const int *outer);

/* Returns the attribute's value, or zero for an attribute that the driver does not know. */
int device_attribute(int attribute);
/* Returns the compute capability as one number, such as 90. */
int device_capability(void);
size_t total_memory(void);

void copy_device_uuid(void *out, int number);
void format_device_uuid(char out[UUID_TEXT], int number);
void copy_device_properties(void *out, int cuda_major, int number);
