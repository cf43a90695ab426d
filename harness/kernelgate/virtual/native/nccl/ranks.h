/* NCCL's ranks, and the messages between them.
 *
 * A message is a file in the session's folder, so sending never waits. Receiving makes the calling
 * thread wait, where a GPU's stream would. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANKS = 64 };

/* Each channel keeps its messages in order. */
typedef enum { COLLECTIVE, POINT_TO_POINT, CHANNELS } Channel;

typedef struct {
  /* The start of the path of each of its files. */
  char *path;
  int rank, size, device;
  /* The file that it keeps locked for as long as it takes part. */
  int presence;
  unsigned splits, sent[CHANNELS][MAX_RANKS], received[CHANNELS][MAX_RANKS];
  /* Its first ncclResult_t that was no success. */
  _Atomic int error;
  _Atomic bool has_left;
} Communicator;

/* What both ends must agree on. */
typedef struct {
  uint64_t size;
  int operation, type;
} Subject;

typedef struct {
  Subject subject;
  /* The sender's, by its number. */
  int device;
  bool is_uncomputed;
  _Alignas(16) char contents[];
} RankMessage;

/* nccl/transport.c. A failure becomes the communicator's error. */

void join(Communicator *own);
void leave(Communicator *own);
void send_message(Communicator *own, Channel channel, int to, Subject subject,
                  const void *contents);
/* NULL after a failure. */
const RankMessage *receive_message(Communicator *own, Channel channel, int from, Subject subject);
void discard_message(const RankMessage *message);

/* nccl/communicators.c. It keeps `why` for ncclGetLastError, and returns `result`. */
int nccl_failure(int result, const char *why);
