/* The socket to the judge, which holds the rules. Each process has its own connection. */
#pragma once

#include <stddef.h>

/* The variable that holds the socket's path. */
#define JUDGE_VARIABLE "KERNELGATE_JUDGE"

/* These send one encoded message. A reply is the caller's to free. */
void kernelgate_tell(const char *line);
char *kernelgate_ask(const char *line);
char *exchange(const char *line, const void *payload, size_t payload_size);
