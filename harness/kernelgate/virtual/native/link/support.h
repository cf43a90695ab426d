/* What C lacks: texts, copies, and the one lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define UNUSED __attribute__((unused))

/* Marks a `char *` that is freed at the end of its block. */
#define AUTO_FREE __attribute__((cleanup(free_text)))
void free_text(char **text);

/* The result of these two is the caller's to free. */
__attribute__((format(printf, 1, 2))) char *format_text(const char *format, ...);
void *duplicate(const void *data, size_t size);

bool starts_with(const char *text, const char *prefix);

size_t page_size(void);
size_t whole_pages(size_t size);

/* Holds the lock to the end of the block. It is recursive, and guards all shared state.
 * Python must not be called under it, since that needs the GIL. */
#define LOCKED int lock_held __attribute__((cleanup(release_lock), unused)) = take_lock()
int take_lock(void);
void release_lock(int *tensor);
