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
  /* The prefix of the paths of all the communicator's files. */
  char *path;
  int rank, size, device;
  /* The descriptor of the file that this rank keeps locked for as long as it takes part. */
  int presence;
  /* The path of the last message that ncclSend has sent, and its group. `earlier_send` is the last
   * one of the groups before that. */
  char *last_send, *earlier_send;
  long last_group;
  unsigned splits, sent[CHANNELS][MAX_RANKS], received[CHANNELS][MAX_RANKS];
  /* The communicator's first ncclResult_t other than ncclSuccess. */
  _Atomic int error;
  _Atomic bool has_left;
} Communicator;

/* The properties of a message that its sender and its receiver must agree on. */
typedef struct {
  uint64_t size;
  int64_t operation, type, reduction;
} Signature;

typedef struct {
  Signature signature;
  /* The number of the sender's device. */
  int device;
  bool is_uncomputed;
  _Alignas(16) char contents[];
} RankMessage;

/* nccl/transport.c. A failure becomes the communicator's error. */

void join(Communicator *own);
void leave(Communicator *own);
void send_message(Communicator *own, Channel channel, int to, Signature signature,
                  const void *contents);
/* ncclSend holds up its stream until the peer receives. These functions follow that rule, though
 * sending does not wait here. Call each just before the message is sent or received. */
void note_blocking_send(Communicator *own, int to, long group);
void check_for_deadlock(Communicator *own, int from, long group);
/* Waits for the next message from rank `from` and returns it, or NULL after a failure. */
const RankMessage *receive_message(Communicator *own, Channel channel, int from,
                                   Signature signature);
void discard_message(const RankMessage *message);

/* nccl/communicators.c. Keeps `why` for ncclGetLastError, and returns `result`. */
int nccl_failure(int result, const char *why);
