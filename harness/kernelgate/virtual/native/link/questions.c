/* Sends messages to the device server, and caches the replies, since the reply to a question never
 * changes. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "connection.h"
#include "support.h"
#include "wire.h"

typedef struct Known {
  struct Known *next;
  const char *question;
  const void *reply;
} Known;

enum { BUCKET_BITS = 14, HASH_BITS = 32 };
static const uint32_t FNV_OFFSET = 2166136261u, FNV_PRIME = 16777619u;

static Known **bucket_of(const char *question) {
  static Known *buckets[1 << BUCKET_BITS];
  uint32_t hash = FNV_OFFSET;
  for (const char *at = question; *at; at++) hash = (hash ^ *at) * FNV_PRIME;
  return &buckets[hash >> (HASH_BITS - BUCKET_BITS)];
}

void tell(Message message, Delivery delivery) {
  AUTO_FREE char *line = encode(message);
  if (delivery == WAIT) {
    free(kernelgate_ask(line));
  } else {
    kernelgate_tell(line);
  }
}

void ask_once(Message question, const char *reply_layout, void *reply) {
  AUTO_FREE char *line = encode(question);
  size_t size = size_of_record(reply_layout);
  Known **bucket = bucket_of(line);
  LOCKED;
  for (Known *known = *bucket; known; known = known->next) {
    if (strcmp(known->question, line) == 0) {
      memcpy(reply, known->reply, size);
      return;
    }
  }
  decode(kernelgate_ask(line), reply_layout, reply);
  Known known = {
      .next = *bucket, .question = duplicate_text(line), .reply = duplicate(reply, size)};
  *bucket = duplicate(&known, sizeof known);
}

void ask_with_payload(Message question, const void *payload, size_t payload_size,
                      const char *reply_layout, void *reply) {
  AUTO_FREE char *line = encode(question);
  decode(exchange(line, payload, payload_size), reply_layout, reply);
}
