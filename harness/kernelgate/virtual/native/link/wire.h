/* How the structs of messages.h travel. `guest/protocol/wire.py` describes the line.
 *
 * Every field of those structs is 8 bytes wide. A layout has a letter for each, in order:
 * `i` for a signed number, `u` for an unsigned one, and `s` for a text. */
#pragma once

#include <stddef.h>

typedef struct {
  const char *kind;
  const char *layout;
  const void *fields;
} Message;

/* A sender waits where the device server must know of an event before anything that it causes. */
typedef enum { GO_ON, WAIT } Delivery;

/* link/wire.c */

/* The line is the caller's to free. */
char *encode(Message message);
/* Cuts up `line`, into which the texts of `record` then point. Missing fields are zero or empty. */
void decode(char *line, const char *layout, void *record);
size_t size_of_record(const char *layout);

/* link/questions.c. The texts of a reply are never freed. */

void tell(Message message, Delivery delivery);
void ask_once(Message question, const char *reply_layout, void *reply);
void ask_with_payload(Message question, const void *payload, size_t payload_size,
                      const char *reply_layout, void *reply);
