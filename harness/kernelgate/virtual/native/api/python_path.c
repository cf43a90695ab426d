/* Keeps the folder of kernelgate's guest Python package on PYTHONPATH. Commands often set
 * PYTHONPATH anew, which would drop that folder. */
#include <stdlib.h>
#include <string.h>

#include "connection.h"
#include "support.h"

/* The guest's folder is the one that holds the device server's socket. */
__attribute__((constructor)) static void keep_guest_on_path(void) {
  const char *socket = getenv(SOCKET_VARIABLE), *path = getenv("PYTHONPATH");
  const char *last_slash = socket ? strrchr(socket, '/') : NULL;
  if (!last_slash) return;
  AUTO_FREE char *folder = allocated(strndup(socket, last_slash - socket));
  if (path && starts_with(path, folder)) return;
  AUTO_FREE char *joined =
      path && *path ? format_text("%s:%s", folder, path) : duplicate_text(folder);
  setenv("PYTHONPATH", joined, true);
}
