/* The events that the runtime reports to its observer, the sanitizer, which defines these
   functions. The runtime knows nothing else of the sanitizer. The calls are bound at link time.

   The first group of events is reported if Run.checks_bounds is set, and all others only if
   Run.is_sanitized is. A result of false means that memory has run out. An event that has a warp or
   an Issuer may end the launch, and then does not return. */
#pragma once

#include "addresses.h"

struct BulkGlobal;
struct BulkLayout;

INLINE bool is_sanitized(const Warp *warp) { return warp->worker->run->is_sanitized; }

/* Launches, and the bounds of accesses. */

bool on_launch_start(Run *run);
void on_launch_end(Run *run);
/* A lane's address has left the region that its instruction last accessed, and lies in `reachable`,
   if anywhere. Returns the part of `reachable` in which the instruction needs no further check. */
Region on_region_miss(Warp *warp, uint32_t lane, const Access *access, Region reachable,
                      bool writes);
/* A bulk copy is about to access this range of global memory. */
void on_bulk_access(struct BulkGlobal *global, uint64_t address, uint64_t size);

/* Sampled launches. These events are reported if the Grid has a Sampling. */

/* The observer chooses the blocks of the Sampling, and sets `run->blocks` to their number. */
void on_sample_start(Run *run);
/* Fuel has been charged. The observer ends a launch that has run enough, or has spent its time. */
void on_sample_progress(Run *run);

/* Workers, blocks and scheduling. */

bool on_worker_start(Worker *worker);
void on_worker_end(Worker *worker);
/* A Block has been given its memory for this launch. Many blocks of the grid may run in it. */
bool on_block_prepared(const Run *run, Block *block);
/* A Block is about to be freed. This event is always reported, since Blocks outlast a launch. */
void on_block_freed(Block *block);
void on_block_start(Worker *worker, Block *block);
/* The last warp of a block in a cluster has exited. */
void on_cluster_block_end(Block *block);
/* The last warp of any block has exited. */
void on_last_warp_exit(Block *block);
void on_fuel_spent(Worker *worker, int64_t spent);
void on_split_yield(Worker *worker, WarpSplit *split);
/* Each of the worker's resident warps has had one turn. */
void on_round_end(Worker *worker);

/* Warp collectives and barriers. */

void on_warp_collective(const WarpSplit *waiter);
/* A warp has arrived at a barrier that its block has used with a thread count. */
void on_barrier_arrival(Warp *warp, uint32_t id, const Arrival *arrival);
/* An arrival disagrees with the first of its phase, in its count or in being a reduction. */
void on_barrier_mismatch(Warp *warp, uint32_t id, const Arrival *arrival);
/* A barrier has released `waiting_warps`. `waiter` is one of their splits, or NULL. */
void on_barrier_open(Block *block, uint32_t id, uint32_t waiting_warps, const WarpSplit *waiter);
void on_cluster_arrival(const Issuer *by, uint32_t lanes);
void on_cluster_barrier_open(const Cluster *cluster, const Run *run);
void on_cluster_wait_end(const Issuer *by, uint32_t lanes);
/* A thread is about to ask for a cluster to be cancelled. */
void on_try_cancel(const Issuer *by);

/* Mbarriers. */

void on_mbarrier_init(const Issuer *by, Place barrier);
void on_mbarrier_inval(const Issuer *by, Place barrier);
/* A thread is about to arrive at the mbarrier. `on_mbarrier_signal` follows. */
void on_mbarrier_arrival(const Issuer *by, Place barrier);
/* An `st.async` or a `red.async` has made its store, and is about to signal the mbarrier. */
void on_async_store(const Issuer *by, Place barrier);
/* A thread is about to arrive at the mbarrier, or to count bytes as complete there. */
void on_mbarrier_signal(const Issuer *by, Place barrier);
void on_phase_complete(const Issuer *by, Place barrier);
/* A thread's test has found the mbarrier's phase complete. */
void on_phase_seen(const Issuer *by, Place barrier);

/* Groups of asynchronous accesses. `kind` is a PENDING_*. */

void on_group_commit(Warp *warp, uint32_t kind);
/* The warp has waited for all but its latest `left` groups, or with `takes_all` for everything. */
void on_group_wait(Warp *warp, uint32_t kind, uint32_t left, bool takes_all);
/* The mbarrier's current phase is to complete all that the warp has begun of this kind. */
void on_commit_to_mbarrier(const Issuer *by, Place barrier, uint32_t kind);

/* Loads and stores. Generated code calls the sanitizer by itself before a load or an atomic. */

/* A store has Access.is_sanitized. The observer performs the store, between its checks. */
void on_store(ACCESS, const uint8_t *rows);
/* The lanes of `mask`, which may be none, are about to read the source of a `cp.async`. */
void on_async_copy_read(ACCESS);
/* The runtime has written an instruction's result to shared memory. */
void on_shared_result(Place place, uint32_t size);

/* Bulk copies. `marks` holds the observer's shadow of a copy, one byte for each byte of data, which
   the runtime moves as it moves the data. NULL stands for a copy that needs no shadow. */

/* A copy from or to global memory starts, or has done its work. `map` is the address of its tensor
   map, or zero. */
void on_bulk_start(struct BulkGlobal *global, uint64_t map);
void on_bulk_end(struct BulkGlobal *global);
/* A copy stores a range of global memory. The observer calls `reduce_into`, between its checks. */
void on_bulk_store(struct BulkGlobal *global, char *to, const char *from, size_t size, uint32_t how,
                   uint32_t type);
/* A `tensormap.replace`, or the `tensormap.cp_fenceproxy` of `lanes`, is about to write a map. */
void on_map_replace(const Issuer *by, uint64_t address, const void *bytes, uint32_t size);
void on_map_publish(const Issuer *by, uint32_t lanes, uint64_t address, Place from,
                    bool to_the_grid);
/* A copy to global memory is about to read shared memory. Returns the marks of the source. */
const uint8_t *on_bulk_store_source(const Issuer *by, Place from, uint32_t size);
/* A copy within the cluster is about to read shared memory. Returns the marks of the source. */
const uint8_t *on_bulk_send_source(const Issuer *by, Place from, uint32_t size, Place barrier);
/* A copy has read all its global memory. Returns the buffer for its `size` marks, or NULL. */
uint8_t *on_bulk_loaded(struct BulkGlobal *from, size_t size);
/* A range of global memory has gone to the part of the copy that starts at `marks`. */
void on_range_loaded(const struct BulkGlobal *from, uint64_t address, size_t size, uint8_t *marks);
/* The part of the copy that starts at `marks` has gone to a range of global memory. */
void on_range_stored(const struct BulkGlobal *to, uint64_t address, size_t size,
                     const uint8_t *marks, bool reduces);
/* A copy is about to write shared memory, and to signal `barrier`. */
void on_bulk_write(const Issuer *by, Place to, const struct BulkLayout *layout, Place barrier);

/* Tensor cores. */

/* A `wgmma` or a `tcgen05` operation of this PENDING_* kind begins. Returns its id, never zero. */
uint32_t on_matrix_start(Warp *warp, uint32_t lanes, uint32_t number, uint32_t kind);
/* The operation `id` reads 16 bytes of its own block's shared memory. */
void on_matrix_read(Warp *warp, uint32_t id, uint32_t offset);
/* A sparse product has four bits of `metadata` that PTX leaves undefined. Generated code taints the
   sums of their row. */
void on_invalid_metadata(const Issuer *by, uint32_t metadata);

/* Tensor memory. */

struct TensorArea;
struct TensorCopy;
struct TensorJob;
struct TensorMove;

/* A warp has allocated columns, and has written their address to `result`. */
void on_tensor_allocated(const Issuer *by, const struct TensorArea *area, Place result);
void on_tensor_free(const Issuer *by, const struct TensorArea *area);
/* A `tcgen05.ld` or a `tcgen05.st` has run. `changes` says that a word has got another value. */
void on_tensor_move(const Issuer *by, const struct TensorMove *move, bool changes);
void on_tensor_copy(const Issuer *by, const struct TensorCopy *copy);
/* A `tcgen05.mma` is about to run. The observer fills in the job's `uninitialised_rows`. */
void on_tensor_product(struct TensorJob *job);
/* A `tcgen05.commit` is about to arrive at the mbarrier. */
void on_tensor_commit(const Issuer *by, Place barrier);
/* These follow on_phase_complete and on_phase_seen, in a block with TensorUse.is_observed. */
void on_tensor_phase_complete(Place barrier);
void on_tensor_phase_seen(const Issuer *by, Place barrier);
