"""Computes the happens-before order of a trace, with vector clocks over threads.

The rules are the ISA's, and two more that follow from cause and effect. A `tcgen05.ld` is over once
all its values have been stored. A warp whose `wgmma` is complete knows that its whole warpgroup has
issued that product.
"""

import re
from collections import defaultdict

import numpy as np
from footprints import RANK_STRIDE, SHARED, TENSOR, address_operands, commit_barriers, in_shared

NEVER = 2**31 - 1


def product_issues(events):
    """Returns the threads and the time of each `wgmma`, by its warpgroup and its group's number."""
    issues, commits = defaultdict(list), defaultdict(int)
    for time, event in enumerate(events):
        if event.instruction.mnemonic.startswith("wgmma.mma"):
            issues[event.warp // 4, commits[event.warp]].append((event.threads, time))
        commits[event.warp] += event.instruction.mnemonic.startswith("wgmma.commit")
    return issues


class Order:
    """The happens-before order of a trace, without the executions of the site `deleted`.

    A clock has a time for each thread, for the tensor-core operations of each, and for the copies
    that signal each mbarrier. Its second row has the times that a proxy fence has followed. Threads
    share clocks, so a thread's own times are kept apart.
    """

    def __init__(self, trace, deleted=None):
        self.trace = trace
        self.threads = 1024 * trace.events[0].cluster_size
        ends = {access.ended_by for each in trace.accesses for access, _ in each}
        barriers = sorted(each for each in ends if isinstance(each, int))
        self.column_of = {each: 2 * self.threads + at for at, each in enumerate(barriers)}
        self.clocks = [np.full((2, 2 * self.threads + len(barriers)), -1, np.int32)]
        self.clock_of, self.fenced = np.zeros(self.threads, int), np.full(self.threads, -1)
        self.gathered = defaultdict(self.clocks[0].copy)
        # A relaxed arrival counts as a full release, unless the fence before it is in question.
        self.follows_init_fences = deleted and "mbarrier_init" in deleted.instruction.modifiers
        self.inits_fenced = np.full(self.threads, -1)
        self.issues = product_issues(trace.events)
        # The instructions that have arrived in each barrier's current phase, and all those that
        # have ever shared a phase with another.
        self.arriving, self.paired_sites = defaultdict(set), set()
        self.arrived, self.pending = {}, defaultdict(list)
        self.commits = defaultdict(lambda: np.zeros(self.threads, int))
        # Each row's access ends at the time `end` of the clocks' column `column`.
        self.column, self.end = trace.thread.copy(), trace.time.copy()
        self.start_clock, self.start_fenced = np.zeros((2, len(trace.time)), int)
        for self.now, event in enumerate(trace.events):
            if loads := trace.stored_loads.get(event.site.number):
                self._end_tensor_loads(event, loads)
            for access, rows in trace.accesses[self.now]:
                self._start(event, access, rows)
            if event.site is not deleted:
                self._synchronise(event)

    def _start(self, event, access, rows):
        threads, ended_by = access.threads, access.ended_by
        self.start_clock[rows], self.start_fenced[rows] = (
            self.clock_of[threads],
            self.fenced[threads],
        )
        if ended_by == "tcgen05":
            self.column[rows] += self.threads
        elif ended_by == "wgmma":
            self.column[rows] = self._warpgroup_column(event)
            self.end[rows] = self.commits[ended_by][threads]
        elif isinstance(ended_by, int):
            self.column[rows] = self.column_of[ended_by]
            self._release(threads, self.gathered[ended_by])[0, self.column_of[ended_by]] = self.now
        elif ended_by:
            self.end[rows] = NEVER
            self.pending[ended_by, event.warp].append((rows, self.commits[ended_by][threads]))

    def _warpgroup_column(self, event):
        """One warp's wait covers its warpgroup, as CUTLASS relies on. The times count groups."""
        return self.threads + event.warp // 4 * 128

    def _release(self, threads, into):
        for each in set(self.clock_of[threads]):
            np.maximum(into, self.clocks[each], out=into)
        into[0, threads] = self.now
        into[1, threads] = np.maximum(into[1, threads], self.fenced[threads])
        return into

    def _change(self, threads, change):
        for each in set(self.clock_of[threads]):
            self.clock_of[threads[self.clock_of[threads] == each]] = len(self.clocks)
            self.clocks.append(change(self.clocks[each]))

    def _acquire(self, threads, released):
        self._change(threads, lambda clock: np.maximum(clock, released))

    def _wait_for_groups(self, event, kind, left):
        """Ends the threads' accesses but for their last `left` groups, or with None all of them."""
        still_pending = []
        for rows, groups in self.pending[kind, event.warp]:
            threads = self.trace.thread[rows]
            ends = np.isin(threads, event.threads)
            ends &= left is None or groups < self.commits[kind][threads] - left
            self.end[rows[ends]] = np.minimum(self.end[rows[ends]], self.now)
            if not ends.all():
                still_pending.append((rows[~ends], groups[~ends]))
        self.pending[kind, event.warp] = still_pending

    def _end_tensor_loads(self, event, site_numbers):
        for rows, _ in self.pending["tcgen05.ld", event.warp]:
            load = self.trace.events[self.trace.time[rows[0]]]
            if load.site.number in site_numbers and len(event.threads) == len(load.threads):
                self.end[rows] = np.minimum(self.end[rows], self.now)

    def _barrier(self, event):
        instruction, threads = event.instruction, event.threads
        key = event.rank, int(event.values[0, 1 if "red" in instruction.modifiers else 0])
        if "cluster" in instruction.modifiers:
            key = "cluster"
        elif "warp" in instruction.modifiers:
            key = "warp", event.warp, key
        if event.departs:
            # The first thread that leaves a barrier shows that its phase is complete.
            released = self.arrived.pop((key, threads[0]), self.clocks[0])
            if self.gathered.get(key) is released:
                del self.gathered[key], self.arriving[key]
            self._acquire(threads, released)
        elif "wait" not in instruction.modifiers:
            gathered = self.gathered[key]
            self.arriving[key].add(event.site.number)
            if len(self.arriving[key]) > 1:
                self.paired_sites |= self.arriving[key]
            if self.follows_init_fences and "relaxed" in instruction.modifiers:
                gathered[0, threads] = self.inits_fenced[threads]
            else:
                self._release(threads, gathered)
            self.arrived |= {(key, each): gathered for each in threads}

    def _synchronise(self, event):
        name, threads = event.instruction.mnemonic, event.threads
        if name.startswith("bar"):
            self._barrier(event)
        elif name.startswith("fence.proxy.async"):
            self.fenced[threads] = self.now
            self._change(threads, lambda clock: clock[[0, 0]])
        elif name.startswith("fence.mbarrier_init"):
            self.inits_fenced[threads] = self.now
        elif name.startswith("tcgen05.alloc"):
            # The whole warp waits in this instruction, until it has its columns.
            self._acquire(threads, self._release(threads, self.clocks[0].copy()))
        elif name.startswith("mbarrier"):
            barriers = in_shared(event, *address_operands(event.instruction))
            for barrier in map(int, set(barriers)):
                if "_wait" in name:
                    self._acquire(threads[barriers == barrier], self.gathered[barrier])
                elif name.startswith("mbarrier.init"):
                    self.gathered.pop(barrier, None)
                else:
                    self._release(threads[barriers == barrier], self.gathered[barrier])
        elif name.startswith("tcgen05.commit"):
            for barrier in commit_barriers(event):
                self._release(threads, self.gathered[barrier])[0, self.threads + threads] = self.now
        elif name.startswith("wgmma.wait"):
            column = self._warpgroup_column(event)
            last = self.commits["wgmma"][threads[0]] - 1 - event.values[0, 0]
            ended = self.clocks[0].copy()
            ended[0, column] = last
            for issuers, time in self.issues[event.warp // 4, last]:
                ended[0, issuers] = time
            self._acquire(threads, ended)
        elif found := re.match(r"tcgen05\.wait::(ld|st)", name):
            self._wait_for_groups(event, f"tcgen05.{found[1]}", None)
        elif found := re.match(r"(.*)\.commit_group", name):
            self.commits[found[1]][threads] += 1
        elif found := re.match(r"(.*)\.wait_(group|all)", name):
            self._wait_for_groups(
                event, found[1], event.values[0, 0] if found[2] == "group" else None
            )

    def ordered(self):
        """Returns a flag for each pair of conflicting accesses, then for each access and its block's exit."""
        trace, clocks = self.trace, np.stack(self.clocks)
        first, second = trace.pairs
        changes_proxy = (
            trace.is_async[second] & ~trace.is_async[first] & (trace.space[first] != TENSOR)
        )
        known = clocks[self.start_clock[second], changes_proxy.astype(int), self.column[first]]
        own = np.where(changes_proxy, self.start_fenced[second], trace.time[second])
        known = np.where(self.column[first] == trace.thread[second], np.maximum(own, known), known)
        is_pipelined = trace.is_pipelined[first] & trace.is_pipelined[second]
        is_pipelined &= trace.thread[first] == trace.thread[second]
        at_exit = np.stack(
            [clocks[np.unique(each), 0].max(axis=0) for each in self.clock_of.reshape(-1, 1024)]
        )
        for rank, clock in enumerate(at_exit):
            clock[1024 * rank : 1024 * (rank + 1)] = NEVER - 1
        (shared,) = np.nonzero(trace.space == SHARED)
        owners = trace.start[shared] // RANK_STRIDE
        before_exit = at_exit[owners, self.column[shared]] >= self.end[shared]
        return np.r_[(known >= self.end[first]) | is_pipelined, before_exit]
