/* The devices, which are all alike. The device server knows their figures.
 *
 * A device has a number in the machine, which NVML uses, and an ordinal among those that
 * CUDA_VISIBLE_DEVICES shows, which CUDA uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DEVICES = 8, NO_DEVICE = -1, UUID_TEXT = 41 };

/* It takes the device's number. */
#define PCI_BUS_ID "0000:%02X:00.0"

int machine_devices(void);
int visible_devices(void);
/* NO_DEVICE if it is not visible. */
int number_of(int ordinal);
bool is_visible(int ordinal);

/* This thread's, as an ordinal. */
int current_device(void);
void set_current_device(int ordinal);

/* For what has no state here but its device: a context, a memory pool, NVML's device. */
void *handle_of(int device);
int device_of(const void *handle);

/* Zero for an attribute that the driver does not know. */
int device_attribute(int attribute);
size_t total_memory(void);

void copy_device_uuid(void *out, int number);
void format_device_uuid(char out[UUID_TEXT], int number);
void copy_device_properties(void *out, int cuda_major, int number);
