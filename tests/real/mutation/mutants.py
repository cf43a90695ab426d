"""Draws mutants from recorded launches, and says what the sanitizer makes of each."""

import random
from dataclasses import dataclass, field

from footprints import UnknownInstructionError
from redundancy import Trace, is_redundant
from sites import sites_of, stored_loads_of, without
from tracing import register_groups, traces_of

KERNELS, MUTANTS = 8, 28
# A mutant that only ends at the budget has not been found.
NOT_FAULTS = ("done", "over-budget", "too-large", "lacking", "no-memory")


@dataclass(frozen=True)
class Mutant:
    kernel: str
    mnemonic: str
    # The file and the line of the PTX that was deleted.
    place: str
    is_found: bool
    is_redundant: bool
    ptx: str = field(repr=False)

    @property
    def outcome(self):
        if self.is_found:
            return "found"
        return "redundant" if self.is_redundant else "missed"


class Original:
    """A recorded launch, with the barriers, fences and waits that it executes."""

    def __init__(self, recording):
        self.recording, self.ptx = recording, recording.ptx
        sites = sites_of(self.ptx)
        self.events, self.groups = traces_of(recording, sites), register_groups(sites)
        self.stored_loads = stored_loads_of(sites)
        executed = {event.site.number for events in self.events for event in events}
        self.sites = [each for each in sites if each.orders and each.number in executed]

    def faults(self, ptx):
        """Returns whether the launch ends in a fault, and the number of its other findings."""
        with self.recording.replayed(ptx, seed=0, budget=10**9) as ended:
            return ended.how not in NOT_FAULTS, len(ended.findings)

    def mutants(self, sites):
        unchanged = self.faults(self.ptx)
        try:
            traces = [Trace(events, self.groups, self.stored_loads) for events in self.events]
        except UnknownInstructionError:
            traces = None
        for site in sites:
            line, ptx = self.ptx.count("\n", 0, site.start) + 1, without(self.ptx, site)
            yield Mutant(
                self.recording.name,
                site.instruction.mnemonic,
                f"{self.recording.folder.with_name('kernel.ptx')}:{line}",
                self.faults(ptx) > unchanged,
                traces is not None and is_redundant(traces, site),
                ptx,
            )


def sample(recordings):
    """Returns a seeded sample of mutants, from a seeded sample of the kernels that synchronise."""
    chance = random.Random(0)
    able = [each for each in recordings if any(site.orders for site in sites_of(each.ptx))]
    originals = list(map(Original, chance.sample(able, min(KERNELS, len(able)))))
    population = [site for each in originals for site in each.sites]
    chosen = chance.sample(population, min(MUTANTS, len(population)))
    return [
        mutant
        for each in originals
        for mutant in each.mutants([site for site in each.sites if site in chosen])
    ]
