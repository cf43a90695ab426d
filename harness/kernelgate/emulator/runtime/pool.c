/* The pool of host threads that help with a large grid. A small grid ends before they wake. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include "workers.h"

enum { MAX_WORKERS = 256, WORTH_WAKING = 1 << 15 };

static struct Pool {
  pthread_mutex_t lock;
  pthread_cond_t wanted, idle;
  /* `open` is the launch that the pool's threads may join. `calls` counts such launches, so that
     each thread joins a launch only once. */
  Run *open;
  uint64_t calls;
  unsigned helpers, busy;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .wanted = PTHREAD_COND_INITIALIZER,
          .idle = PTHREAD_COND_INITIALIZER};

unsigned worker_count(void) {
  static unsigned count;
  cpu_set_t allowed;
  if (count) return count;
  count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
  if (count > MAX_WORKERS) count = MAX_WORKERS;
  return count;
}

static void *help(void *unused) {
  Worker worker = {0};
  pthread_mutex_lock(&pool.lock);
  for (uint64_t joined = 0;;) {
    while (!pool.open || joined == pool.calls) pthread_cond_wait(&pool.wanted, &pool.lock);
    Run *run = pool.open;
    joined = pool.calls;
    pool.busy++;
    pthread_mutex_unlock(&pool.lock);
    run_blocks(&worker, run);
    pthread_mutex_lock(&pool.lock);
    if (!--pool.busy) pthread_cond_signal(&pool.idle);
  }
  return unused;
}

/* Resets the pool in the child of a fork, which has none of the pool's threads. */
static void forget_helpers(void) {
  pool = (struct Pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                       .wanted = PTHREAD_COND_INITIALIZER,
                       .idle = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void register_fork_handlers(void) {
  pthread_atfork(NULL, NULL, forget_helpers);
}

/* Starts the pool's threads with all signals blocked, so the program's own threads get them. */
static void start_helpers(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  while (pool.helpers + 1 < worker_count() && !pthread_create(&thread, NULL, help, NULL)) {
    pthread_detach(thread);
    pool.helpers++;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void call_helpers(Run *run) {
  if (run->helpers_called || run->blocks == 1 || run->claimed >= run->blocks) return;
  if (run->grid->is_seeded) return;
  run->helpers_called = true;
  pthread_mutex_lock(&pool.lock);
  if (!pool.helpers) start_helpers();
  pool.open = run;
  pool.calls++;
  pthread_mutex_unlock(&pool.lock);
  pthread_cond_broadcast(&pool.wanted);
}

void work_on(Run *run) {
  static Worker caller;
  if (run->blocks * run->warps * run->warp_cost > WORTH_WAKING) call_helpers(run);
  run_blocks(&caller, run);
  if (!run->helpers_called) return;
  pthread_mutex_lock(&pool.lock);
  pool.open = NULL;
  while (pool.busy) pthread_cond_wait(&pool.idle, &pool.lock);
  pthread_mutex_unlock(&pool.lock);
}
