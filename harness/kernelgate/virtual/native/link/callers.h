/* Which library an address or a call belongs to. The paths are the caller's to free. */
#pragma once

/* The real path of the file that is mapped there, or an empty text. */
char *library_at(const void *address);

/* The innermost caller whose path holds none of `skipped`, which ends with NULL.
 * `entry`, unless it is NULL, gets the function by which that library was entered. */
char *calling_library(const char *const *skipped, const char **entry);
