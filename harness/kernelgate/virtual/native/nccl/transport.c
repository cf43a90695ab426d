/* The files through which ranks hand each other their data. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "calls.h"
#include "device.h"
#include "errors.h"
#include "nvidia.h"
#include "protection.h"
#include "ranks.h"
#include "support.h"
#include "values.h"

enum { LONGEST_PAUSE = 2000, OWNER_ONLY = 0600 };

static void fail(Communicator *own, int result, const char *why) {
  if (!own->error) own->error = nccl_failure(result, why);
}

/* Reports a failed write as a gap, since the program under test is not to blame for it. */
static void fail_to_write(Communicator *own) {
  report_gap("NCCL with no room in the temporary folder");
  fail(own, ncclSystemError, "A file could not be written");
}

void join(Communicator *own) {
  AUTO_FREE char *path = format_text("%s-rank%d", own->path, own->rank);
  AUTO_FREE char *draft = format_text("%s.draft", path);
  own->presence = open(draft, O_RDWR | O_CREAT | O_CLOEXEC, OWNER_ONLY);
  if (flock(own->presence, LOCK_EX) || rename(draft, path)) fail_to_write(own);
}

void leave(Communicator *own) {
  if (!own->has_left) close(own->presence);
  own->has_left = true;
}

static bool has_left(const Communicator *own, int rank) {
  AUTO_FREE char *path = format_text("%s-rank%d", own->path, rank);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool is_free = file >= 0 && !flock(file, LOCK_SH | LOCK_NB);
  if (file >= 0) close(file);
  return is_free;
}

static char *path_of(const Communicator *own, Channel channel, int from, int to, unsigned number) {
  return format_text("%s-channel%d-%dto%d-%u", own->path, channel, from, to, number);
}

void send_message(Communicator *own, Channel channel, int to, Signature signature,
                  const void *contents) {
  AUTO_FREE char *path = path_of(own, channel, own->rank, to, own->sent[channel][to]++);
  AUTO_FREE char *draft = format_text("%s.draft", path);
  RankMessage head = {signature, number_of(own->device),
                      kernelgate_is_uncomputed(region_at(contents, signature.size))};
  open_device_memory(region_at(contents, signature.size));
  FILE *file = fopen(draft, "we");
  bool written = file && fwrite(&head, sizeof head, 1, file) &&
                 fwrite(contents, 1, signature.size, file) == signature.size;
  if (!file || fclose(file) || !written || rename(draft, path)) fail_to_write(own);
}

void note_blocking_send(Communicator *own, int to, long group) {
  if (group == own->last_group) {
    free(own->last_send);
  } else {
    free(own->earlier_send);
    own->earlier_send = own->last_send;
  }
  own->last_send = path_of(own, POINT_TO_POINT, own->rank, to, own->sent[POINT_TO_POINT][to]);
  own->last_group = group;
}

/* A receive starts only after the receives of the rank's earlier sends have started. A link beside
 * the message's file leads to that of the last such send, so a cycle of links is a deadlock. The
 * rank that closes the cycle finds it. A shortest cycle has each rank at most once. */
void check_for_deadlock(Communicator *own, int from, long group) {
  const char *send = group == own->last_group ? own->earlier_send : own->last_send;
  if (!send) return;
  unsigned number = own->received[POINT_TO_POINT][from];
  AUTO_FREE char *path = path_of(own, POINT_TO_POINT, from, own->rank, number);
  AUTO_FREE char *first = format_text("%s.after", path), *next = format_text("%s.after", send);
  if (symlink(next, first)) return fail_to_write(own);
  char link[PATH_MAX];
  snprintf(link, sizeof link, "%s", next);
  for (int step = 0; step < own->size && strcmp(link, first); step++) {
    char target[PATH_MAX] = "";
    if (readlink(link, target, sizeof target - 1) < 0) return;
    strcpy(link, target);
  }
  if (strcmp(link, first)) return;
  refuse(CUDA_SUCCESS, "kernel-hang",
         "never starts: every rank of a cycle calls ncclSend first, outside a group, and a send "
         "holds up its stream until the peer receives");
  fail(own, ncclInvalidUsage, "The ranks wait for each other's receives");
}

static int wait_for(Communicator *own, const char *path, int from) {
  for (int pause = 1; !own->error; pause += pause < LONGEST_PAUSE ? pause : 0) {
    /* A peer may send and then leave, so check whether it has left before looking for the file. */
    bool is_over = own->has_left || (pause >= LONGEST_PAUSE && has_left(own, from));
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) return file;
    if (is_over) fail(own, ncclRemoteError, "A rank has left, and this one still waits for it");
    usleep(pause);
  }
  return -1;
}

const RankMessage *receive_message(Communicator *own, Channel channel, int from,
                                   Signature signature) {
  AUTO_FREE char *path = path_of(own, channel, from, own->rank, own->received[channel][from]++);
  struct stat status;
  int file = wait_for(own, path, from);
  if (file < 0) return NULL;
  const RankMessage *message = fstat(file, &status)
                                   ? MAP_FAILED
                                   : mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, file, 0);
  close(file);
  unlink(path);
  if (message == MAP_FAILED) {
    fail(own, ncclSystemError, "A file could not be read");
    return NULL;
  }
  if (from != own->rank && message->device == number_of(own->device))
    fail(own, ncclInvalidUsage, "Duplicate GPU detected: two ranks are on one device");
  if (memcmp(&message->signature, &signature, sizeof signature)) {
    refuse(CUDA_SUCCESS, "kernel-hang",
           "differs from another rank's call in the operation, its type, its reduction or its "
           "count, so GPUs hang or give wrong values");
    fail(own, ncclInvalidUsage, "The ranks differ in the operation, its type or its count");
  }
  if (own->error) discard_message(message);
  return own->error ? NULL : message;
}

void discard_message(const RankMessage *message) {
  munmap((void *)message, sizeof *message + message->signature.size);
}
