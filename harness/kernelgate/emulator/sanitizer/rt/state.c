/* The sanitizer's memory for a launch, for each worker, and for each block. */
#include <stdlib.h>
#include <string.h>

#include "sanitizer.h"

bool begin_watch(Run *run) {
  static RunWatch watch;
  watch = (RunWatch){.lock = PTHREAD_MUTEX_INITIALIZER};
  run->watch = &watch;
  run->is_watched = run->grid->program->is_watched;
  return !run->is_watched || begin_history();
}

void end_watch(Run *run) {
  settle_doubt(run);
  check_overwritten(run);
  drop_shadows(run);
  free(run->watch->released);
}

bool watch_worker(Worker *worker) {
  RunWatch *all = worker->run->watch;
  if (!worker->watch && !(worker->watch = calloc(1, sizeof *worker->watch))) return false;
  WorkerWatch *watch = worker->watch;
  for (int at = 0; watch->stamp && at < ORIGINS; at++) watch->origins[at].stamp = 0;
  watch->next_event = watch->last_event = watch->stamp = watch->spent = watch->stuck_in = 0;
  if (!(watch->spots = calloc(worker->run->grid->program->ranges + 1, sizeof(Spot)))) return false;
  pthread_mutex_lock(&all->lock);
  all->working++;
  pthread_mutex_unlock(&all->lock);
  return true;
}

void release_worker(Worker *worker) {
  RunWatch *all = worker->run->watch;
  free(worker->watch->spots);
  note_change(worker->run);
  pthread_mutex_lock(&all->lock);
  all->working--;
  pthread_mutex_unlock(&all->lock);
}

void *with_room(void *memory, size_t *room, size_t size) {
  if (size <= *room) return memory;
  free(memory);
  memory = calloc(size, 1);
  *room = memory ? size : 0;
  return memory;
}

bool watch_block(const Run *run, Block *block) {
  if (!block->watch) {
    if (!(block->watch = calloc(1, sizeof *block->watch))) return false;
    block->watch->next_event = 1;
  }
  BlockWatch *watch = block->watch;
  Shadow *shadow = &watch->shadow;
  uint32_t grain = run->grid->program->shared_grain;
  size_t count = (run->shared_size >> grain) + 1;
  Cell *cells = with_room(shadow->writers, &watch->cell_room, 3 * count * sizeof(Cell));
  size_t bitmap = run->shared_size / 8 + 8;
  uint8_t *bits = with_room(shadow->written, &watch->bit_room, 2 * bitmap);
  *shadow = (Shadow){
      .region = {(uintptr_t)block->memory, run->shared_size},
      .base = (uintptr_t)block->memory,
      .written = bits,
      .computed = bits + bitmap,
      .writers = cells,
      .first_readers = cells + count,
      .last_readers = cells + 2 * count,
      .grain = grain,
      .is_shared = true,
      .history = &watch->history,
  };
  watch->warps = with_room(watch->warps, &watch->warp_room, run->warps * sizeof(WarpWatch));
  size_t stacks = (size_t)run->warps * WARP * run->grid->program->local;
  watch->stack_taints = with_room(watch->stack_taints, &watch->stack_room, stacks + 1);
  return cells && shadow->written && watch->warps && watch->stack_taints;
}

void begin_block(Worker *worker, Block *block) {
  BlockWatch *watch = block->watch;
  watch->first_event = watch->history.floor = watch->next_event;
  watch->now = watch->settled = watch->fences = watch->barriers_in_use = 0;
  watch->fenced = watch->met = (Clock){0};
  watch->visitor.lanes = watch->history.recent = 0;
  memset(&watch->asynchrony.pending_count, 0,
         sizeof(Asynchrony) - offsetof(Asynchrony, pending_count));
  watch->shadow.has_readers = watch->shadow.has_computed = false;
  memset(watch->shadow.written, 0, worker->run->shared_size / 8 + 1);
  for (uint32_t index = 0; index < worker->run->warps; index++) {
    memset(&watch->warps[index], 0, offsetof(WarpWatch, rows));
  }
  worker->watch->spent = 0;
  note_change(worker->run);
}

void free_block_watch(Block *block) {
  if (!block->watch) return;
  free(block->watch->shadow.writers);
  free(block->watch->shadow.written);
  free(block->watch->history.events);
  free(block->watch->warps);
  free(block->watch->stack_taints);
  free(block->watch->asynchrony.pending);
  free(block->watch->asynchrony.ties);
  free(block->watch->asynchrony.barriers);
  free(block->watch);
}
