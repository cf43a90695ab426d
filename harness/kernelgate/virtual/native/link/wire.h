/* The wire format of the structs in messages.h. `guest/protocol/wire.py` describes the line of text
 * that carries a message.
 *
 * Every field of those structs is 8 bytes wide. A layout has one character for each field, in
 * order: `i` for a signed number, `u` for an unsigned one, and `s` for a string. */
#pragma once

#include <stddef.h>

typedef struct {
  const char *kind;
  const char *layout;
  const void *fields;
} Message;

/* Whether the sender waits for the device server to handle a message. WAIT is for an event that the
 * device server must know of before anything that the event causes. */
typedef enum { GO_ON, WAIT } Delivery;

/* link/wire.c */

/* Returns the message as a line of text, which the caller frees. */
char *encode(Message message);
/* Splits `line` in place and fills `record`, whose strings then point into `line`. Missing fields
 * are zero or empty. */
void decode(char *line, const char *layout, void *record);
size_t size_of_record(const char *layout);

/* link/questions.c. The strings of a reply are never freed. */

void tell(Message message, Delivery delivery);
void ask_once(Message question, const char *reply_layout, void *reply);
void ask_with_payload(Message question, const void *payload, size_t payload_size,
                      const char *reply_layout, void *reply);
