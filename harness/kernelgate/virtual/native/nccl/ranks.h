/* NCCL's ranks, and the letters between them.
 *
 * A letter is a file in the session's folder, so sending never waits. Receiving makes the calling
 * thread wait, where a GPU's stream would. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_RANKS = 64 };

/* Each channel keeps its letters in order. */
typedef enum { COLLECTIVE, POINT_TO_POINT, CHANNELS } Channel;

typedef struct {
  /* The start of the path of each of its files. */
  char *path;
  int rank, size, device;
  /* The file that it keeps locked for as long as it takes part. */
  int presence;
  unsigned splits, sent[CHANNELS][MOST_RANKS], received[CHANNELS][MOST_RANKS];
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
  bool is_unknown;
  _Alignas(16) char contents[];
} Letter;

/* nccl/transport.c. A failure becomes the communicator's error. */

void join(Communicator *own);
void leave(Communicator *own);
void send_letter(Communicator *own, Channel channel, int to, Subject subject, const void *contents);
/* NULL after a failure. */
const Letter *receive_letter(Communicator *own, Channel channel, int from, Subject subject);
void discard_letter(const Letter *letter);

/* nccl/communicators.c. It keeps `why` for ncclGetLastError, and returns `result`. */
int nccl_failure(int result, const char *why);
