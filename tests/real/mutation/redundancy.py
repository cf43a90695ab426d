"""Shows that a barrier, a fence or a wait is redundant in a launch, without the sanitizer.

The happens-before order of a trace is computed twice: once as it ran, and once without the
instruction. The instruction is redundant if every pair of conflicting accesses that was ordered is
still ordered. The rules are stricter than the sanitizer's.

That order makes no use of memory fences. A fence of a block's scope can only order threads of one block, so
it is redundant if each block's conflicting accesses are all ordered already. An instruction whose
effect is not modelled here, such as a fence between blocks, is never shown to be redundant.
"""

import re
from collections import defaultdict
from functools import cached_property

import numpy as np
from footprints import ATOMIC, GLOBAL, READ, WRITE, accesses_of
from happens_before import Order
from tracing import groups_used

MODELLED = re.compile(
    r"bar|fence\.(proxy\.async|mbarrier_init)|mbarrier|cp\.async(\.bulk)?\.wait|wgmma|tcgen05\.wait"
)
WITHIN_BLOCK = re.compile(r"(membar|fence(\.(sc|acq_rel))?)\.cta$")
STRONG = {"volatile", "relaxed", "acquire", "release"}


def neighbours(addresses, is_write):
    """Returns each access with the last write to its address, and each read with the next write.

    The accesses are in the order in which they ran, and the result has their indices.
    """
    order = np.argsort(addresses, kind="stable")
    addresses, is_write, places = addresses[order], is_write[order], np.arange(len(order))
    last = np.r_[-1, np.maximum.accumulate(np.where(is_write, places, -1))[:-1]]
    following = np.minimum.accumulate(np.where(is_write, places, len(order))[::-1])[::-1]
    firsts = np.r_[last, places[~is_write]]
    seconds = np.r_[places, following[~is_write]]
    exists = (firsts >= 0) & (seconds < len(order))
    firsts, seconds = firsts[exists], seconds[exists]
    is_same = addresses[firsts] == addresses[seconds]
    return np.stack([order[firsts[is_same]], order[seconds[is_same]]])


def product(firsts, seconds):
    return np.stack(np.meshgrid(firsts, seconds)).reshape(2, -1).astype(np.int64)


class Trace:
    """One cluster's events, with a row for each range that a thread accesses."""

    def __init__(self, events, groups, stored_loads):
        self.events, self.groups, self.stored_loads = events, groups, stored_loads
        self.accesses, listed, count = [], [], 0
        for time, event in enumerate(events):
            self.accesses.append([])
            for access in () if event.departs else accesses_of(event):
                size = len(access.threads)
                self.accesses[-1].append((access, np.arange(count, count + size)))
                shared = time, access.space, access.kind, access.is_in_async_proxy
                flags = *shared, access.ended_by == "tcgen05"
                own = access.threads, access.starts, access.sizes
                listed.append(np.stack(np.broadcast_arrays(*own, *flags)))
                count += size
        table = np.concatenate([np.zeros((8, 0), np.int64), *listed], axis=1)
        self.thread, self.start, self.size, self.time, self.space, self.kind = table[:6]
        self.is_async, self.is_pipelined = table[6:].astype(bool)
        pairs = [*self._conflicts(), *self._phases(), *self._flags()]
        first, second = np.concatenate([np.zeros((2, 0), np.int64), *pairs], axis=1)
        self.pairs = np.divmod(np.unique(first * count + second), max(count, 1))

    @cached_property
    def order(self):
        return Order(self)

    @cached_property
    def own_order(self):
        return self.order.ordered()

    @cached_property
    def needs_no_fence_within_blocks(self):
        first, second = self.pairs
        overlap = (self.start[first] < self.start[second] + self.size[second]) & (
            self.start[second] < self.start[first] + self.size[first]
        )
        in_one_block = self.thread[first] // 1024 == self.thread[second] // 1024
        return self.own_order[: len(first)][overlap & in_one_block].all()

    @cached_property
    def own_hazards(self):
        return register_hazards(self, None)

    def _conflicts(self):
        for space in set(self.space):
            (rows,) = np.nonzero(self.space == space)
            grain = np.gcd.reduce(np.r_[self.start[rows], self.size[rows]])
            counts = self.size[rows] // grain
            rows, offsets = np.repeat(rows, counts), np.repeat(counts.cumsum() - counts, counts)
            addresses = self.start[rows] // grain + np.arange(len(rows)) - offsets
            yield rows[neighbours(addresses, self.kind[rows] == WRITE)]
            if ATOMIC in self.kind[rows]:
                pairs = rows[neighbours(addresses, self.kind[rows] == ATOMIC)]
                yield pairs[:, (self.kind[pairs] == READ).any(axis=0)]

    def _phases(self):
        """The signals of a phase must follow the signals and the waits of the phase before."""
        before, signals, waits = (defaultdict(list) for _ in range(3))
        for event, accesses in zip(self.events, self.accesses, strict=True):
            name = event.instruction.mnemonic
            if not name.startswith(("mbarrier", "tcgen05.commit")):
                continue
            ((access, rows),) = accesses
            for barrier in set(access.starts):
                own = list(rows[access.starts == barrier])
                if "_wait" in name:
                    waits[barrier] += own
                    continue
                if waits[barrier] or access.kind == WRITE:
                    before[barrier] = signals.pop(barrier, []) + waits.pop(barrier, [])
                signals[barrier] += own
                yield product(before[barrier], own)

    def _flags(self):
        """An atomic or volatile access may order each thread's global accesses with other blocks."""
        for event, accesses in zip(self.events, self.accesses, strict=True):
            instruction = event.instruction
            if instruction.opcode in ("atom", "red") or STRONG.intersection(instruction.modifiers):
                for access, rows in accesses:
                    if access.space == GLOBAL and len(rows):
                        yield from self._around(rows[0], access.kind)

    def _around(self, row, kind):
        (rows,) = np.nonzero(self.space == GLOBAL)
        earlier, later = rows[rows < row][::-1], rows[rows > row]
        if kind != READ:
            yield product(earlier[np.unique(self.thread[earlier], return_index=True)[1]], [row])
        if kind != WRITE:
            yield product([row], later[np.unique(self.thread[later], return_index=True)[1]])


def register_hazards(trace, deleted):
    """Returns the times at which a `wgmma` lacks its fence, or its registers are used before its wait."""
    everything = set().union(*trace.groups.values())
    unfenced, under_way = defaultdict(everything.copy), defaultdict(lambda: [set()])
    hazards = set()
    for time, event in enumerate(trace.events if everything else ()):
        name, warp = event.instruction.mnemonic, event.warp
        used = groups_used(event.instruction, trace.groups)
        if event.site is deleted:
            continue
        if name.startswith("wgmma.fence"):
            unfenced[warp] = set()
        elif name.startswith("wgmma.commit"):
            under_way[warp].append(set())
        elif name.startswith("wgmma.wait"):
            del under_way[warp][: -1 - event.values[0, 0]]
        elif name.startswith("wgmma.mma"):
            hazards |= {time} if used & unfenced[warp] else set()
            under_way[warp][-1] |= used
        elif used:
            hazards |= {time} if any(used & each for each in under_way[warp]) else set()
            unfenced[warp] |= used
    return hazards


def loses_order(trace, site):
    # Without its partner, another instruction would meet the wrong phase of their barrier.
    if site.number in trace.order.paired_sites:
        return True
    if register_hazards(trace, site) != trace.own_hazards:
        return True
    return (trace.own_order & ~Order(trace, site).ordered()).any()


def is_redundant(traces, site):
    if WITHIN_BLOCK.match(site.instruction.mnemonic):
        return all(trace.needs_no_fence_within_blocks for trace in traces)
    if not MODELLED.match(site.instruction.mnemonic):
        return False
    return not any(loses_order(trace, site) for trace in traces)
