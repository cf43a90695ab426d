/* NCCL: making and ending a communicator. A rank does not wait for the others to join. */
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "calls.h"
#include "connection.h"
#include "device.h"
#include "errors.h"
#include "nvidia.h"
#include "ranks.h"
#include "support.h"

static const char *last_failure = "";

int nccl_failure(int result, const char *why) {
  last_failure = why;
  return result;
}

const char *ncclGetLastError(void) { return last_failure; }

int ncclGetUniqueId(ncclUniqueId *out) {
  *out = (ncclUniqueId){{0}};
  return getrandom(out, sizeof(uint64_t), 0) < 0 ? ncclSystemError : ncclSuccess;
}

static int start(Communicator **out, Communicator made) {
  kernelgate_use_runtime();
  if (made.size < 1 || made.rank < 0 || made.rank >= made.size || !is_visible(made.device))
    return nccl_failure(ncclInvalidArgument, "The rank, their number or the device is invalid");
  if (made.size > MAX_RANKS) return unmodelled_in_nccl("more than 64 ranks");
  *out = duplicate(&made, sizeof made);
  join(*out);
  return (*out)->error;
}

static char *path_for(const ncclUniqueId *id) {
  uint64_t number;
  memcpy(&number, id, sizeof number);
  AUTO_FREE char *socket = duplicate_text(getenv(SOCKET_VARIABLE) ?: "");
  return format_text("%s/nccl-%" PRIx64, dirname(socket), number);
}

int ncclCommInitRank(Communicator **out, int size, ncclUniqueId id, int rank) {
  return start(out, (Communicator){path_for(&id), rank, size, .device = current_device()});
}

int ncclCommInitAll(Communicator **out, int size, const int *devices) {
  ncclUniqueId id;
  int result = ncclGetUniqueId(&id);
  for (int rank = 0; rank < size && !result; rank++) {
    int device = devices ? devices[rank] : rank;
    result = start(out + rank, (Communicator){path_for(&id), rank, size, .device = device});
  }
  return result;
}

int ncclCommSplit(Communicator *own, int colour, int key, Communicator **out) {
  const int wish[] = {colour, key};
  Signature signature = {.size = sizeof wish, .operation = -1};
  Communicator made = {.device = own->device};
  for (int to = 0; to < own->size; to++) send_message(own, COLLECTIVE, to, signature, wish);
  for (int from = 0; from < own->size; from++) {
    const RankMessage *message = receive_message(own, COLLECTIVE, from, signature);
    if (!message) return own->error;
    const int *other = (const int *)message->contents;
    made.size += other[0] == colour;
    made.rank += other[0] == colour && (other[1] < key || (other[1] == key && from < own->rank));
    discard_message(message);
  }
  *out = NULL;
  own->splits++;
  if (colour == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  made.path = format_text("%s-split%u.%d", own->path, own->splits, colour);
  return start(out, made);
}

/* The communicator is never freed, since a graph or another thread may still point at it. */
int ncclCommDestroy(Communicator *own) {
  if (own) leave(own);
  return ncclSuccess;
}

#define PROPERTY(name, field)                     \
  int name(const Communicator *own, int *out) {   \
    if (!own || !out) return ncclInvalidArgument; \
    *out = own->field;                            \
    return ncclSuccess;                           \
  }

PROPERTY(ncclCommCount, size)
PROPERTY(ncclCommUserRank, rank)
PROPERTY(ncclCommCuDevice, device)
PROPERTY(ncclCommGetAsyncError, error)
