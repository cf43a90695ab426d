/* Allocates and resets the sanitizer's state for a launch, for each worker, and for each block. */
#include <stdlib.h>
#include <string.h>

#include "bounds.h"
#include "flags.h"
#include "footprints.h"
#include "global_copies.h"
#include "hangs.h"
#include "observer.h"
#include "proxies.h"
#include "state.h"
#include "store_locks.h"
#include "tainted_addresses.h"
#include "tensor_state.h"

bool on_launch_start(Run *run) {
  static RunState sanitizer;
  sanitizer = (RunState){.lock = PTHREAD_MUTEX_INITIALIZER};
  run->sanitizer = &sanitizer;
  begin_footprints(run);
  return begin_bounds(run) && (!run->is_sanitized || begin_history());
}

void on_launch_end(Run *run) {
  report_deferred(run);
  check_overwritten(run);
  end_footprints(run);
  blame_tainted_addresses(run);
  drop_shadows(run);
  if (run->stopped) free_store_locks();
  forget_flags();
  drop_grid_fences(run);
  free(run->sanitizer->released);
}

bool on_worker_start(Worker *worker) {
  RunState *all = worker->run->sanitizer;
  if (!worker->sanitizer) worker->sanitizer = calloc(1, sizeof *worker->sanitizer);
  WorkerState *sanitizer = worker->sanitizer;
  if (!sanitizer) return false;
  for (int at = 0; sanitizer->stamp && at < ORIGINS; at++) sanitizer->origins[at].stamp = 0;
  sanitizer->next_event = sanitizer->last_event = 0;
  sanitizer->stamp = 0;
  sanitizer->spent = 0;
  sanitizer->stuck_in = 0;
  sanitizer->flag_read.lanes = 0;
  sanitizer->flag_read.latest_storage = NULL;
  sanitizer->site_caches = calloc(worker->run->grid->program->ranges + 1, sizeof(SiteCache));
  if (!sanitizer->site_caches) return false;
  pthread_mutex_lock(&all->lock);
  all->working++;
  pthread_mutex_unlock(&all->lock);
  return true;
}

void on_worker_end(Worker *worker) {
  RunState *all = worker->run->sanitizer;
  free(worker->sanitizer->site_caches);
  pthread_mutex_lock(&all->lock);
  note_change(worker->run);
  all->working--;
  pthread_mutex_unlock(&all->lock);
}

bool on_block_prepared(const Run *run, Block *block) {
  if (!block->sanitizer) {
    block->sanitizer = calloc(1, sizeof *block->sanitizer);
    if (!block->sanitizer) return false;
    block->sanitizer->next_event = 1;
  }
  if (!prepare_block_footprints(block)) return false;
  BlockState *sanitizer = block->sanitizer;
  if (!prepare_proxies(run, sanitizer)) return false;
  sanitizer->deferred.is_allowed = run->cluster_size == 1 && !has_proxies(run);
  Shadow *shadow = &sanitizer->shadow;
  uint32_t grain = run->grid->program->shared_grain;
  size_t count = (run->shared_size >> grain) + 1;
  Cell *cells = with_room(shadow->writers, &sanitizer->cell_room, 3 * count * sizeof(Cell));
  size_t bitmap = run->shared_size / 8 + 8;
  uint8_t *bits = with_room(shadow->written, &sanitizer->bit_room, 2 * bitmap);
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
      .history = &sanitizer->history,
  };
  sanitizer->warps =
      with_room(sanitizer->warps, &sanitizer->warp_room, run->warps * sizeof(WarpState));
  size_t stacks = (size_t)run->warps * WARP * run->grid->program->local;
  sanitizer->stack_taints = with_room(sanitizer->stack_taints, &sanitizer->stack_room, stacks + 1);
  if (!cells || !shadow->written || !sanitizer->warps || !sanitizer->stack_taints) return false;
  for (Warp *warp = block->warps; warp < block->warps + run->warps; warp++) {
    warp->sanitizer = &sanitizer->warps[warp->index];
    warp->block_sanitizer = sanitizer;
    warp->site_caches = warp->worker->sanitizer->site_caches;
  }
  return true;
}

void on_block_start(Worker *worker, Block *block) {
  BlockState *sanitizer = block->sanitizer;
  sanitizer->first_event = sanitizer->history.oldest = sanitizer->next_event;
  drop_deferred_reads(&sanitizer->deferred);
  sanitizer->now = sanitizer->settled = sanitizer->fences = sanitizer->barriers_in_use = 0;
  sanitizer->fenced = sanitizer->met = (Clock){0};
  sanitizer->remote_access.lanes = sanitizer->history.recent = 0;
  memset(&sanitizer->asynchrony.pending_count, 0,
         sizeof(Asynchrony) - offsetof(Asynchrony, pending_count));
  memset(&sanitizer->synchronisation.named_in_use, 0,
         sizeof(Synchronisation) - offsetof(Synchronisation, named_in_use));
  sanitizer->shadow.has_readers = sanitizer->shadow.has_computed = false;
  sanitizer->shadow.has_tainted_sums = sanitizer->shadow.has_padding_along_k = false;
  memset(sanitizer->shadow.written, 0, worker->run->shared_size / 8 + 1);
  for (uint32_t index = 0; index < worker->run->warps; index++) {
    memset(&sanitizer->warps[index], 0, offsetof(WarpState, rows));
  }
  restart_block_footprints(block);
  reset_proxies(worker->run, sanitizer);
  worker->sanitizer->spent = 0;
  note_change(worker->run);
}

void on_block_freed(Block *block) {
  if (!block->sanitizer) return;
  free_proxies(block->sanitizer);
  free(block->sanitizer->shadow.writers);
  free(block->sanitizer->shadow.written);
  free(block->sanitizer->history.events);
  free(block->sanitizer->deferred.reads);
  free(block->sanitizer->deferred.scattered);
  free(block->sanitizer->warps);
  free(block->sanitizer->stack_taints);
  free(block->sanitizer->asynchrony.pending);
  free(block->sanitizer->asynchrony.links);
  free(block->sanitizer->asynchrony.barriers);
  free_tensor_state(block->sanitizer->tensor);
  free(block->sanitizer);
}
