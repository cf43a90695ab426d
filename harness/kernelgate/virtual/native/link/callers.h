/* Finds the library that an address or a call belongs to. The caller frees the returned paths. */
#pragma once

/* Returns the real path of the file that is mapped at `address`, or an empty string. */
char *library_at(const void *address);

/* Returns the path of the innermost calling library, other than this one, whose path contains no
 * string of `skipped`, a NULL-terminated list. `entry`, unless it is NULL, gets the name of the
 * function through which that library was entered. */
char *calling_library(const char *const *skipped, const char **entry);
