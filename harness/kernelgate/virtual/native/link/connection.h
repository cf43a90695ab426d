/* The socket to the device server, which holds the rules. Each process has its own connection. */
#pragma once

#include <stddef.h>

/* The environment variable that holds the socket's path. */
#define SOCKET_VARIABLE "KERNELGATE_SOCKET"

/* The exit code of a process that this library has to end. */
enum { EXIT_COULD_NOT_CHECK = 3 };

/* Each of these functions sends one encoded message. The caller frees the reply, if there is
 * one. */
void kernelgate_tell(const char *line);
char *kernelgate_ask(const char *line);
char *exchange(const char *line, const void *payload, size_t payload_size);
