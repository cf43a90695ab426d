"""Lists what was lost and gained since the baseline.

Only like is compared with like, and the list says what was not compared.
"""

from collections.abc import Iterable, Iterator

from kernelgate.binary.names import demangle_all
from kernelgate.report.model import Change, Changed
from kernelgate.verdict.baseline.pair import Pair


def list_changes(pair: Pair) -> Iterator[Change]:
    target, old, new = pair.target, pair.old.inventory, pair.new.inventory

    def differ(what: Changed, was: Iterable[str], now: Iterable[str]) -> Iterator[Change]:
        lost, gained = set(was) - set(now), set(now) - set(was)
        if lost or gained:
            names = [tuple(sorted(demangle_all(each))) for each in (lost, gained)]
            yield Change(target, what, lost=names[0], gained=names[1])

    if pair.old.read_kernels and pair.new.read_kernels:
        yield from differ("kernels", pair.old.running_names, pair.new.running_names)
    elif pair.new.read_kernels:
        yield Change(target, "kernels", detail="not compared, as the baseline did not read them")
    if old.ops is not None and new.ops is not None and pair.same_kind_of_build:
        names = [{op.name for op in ops} for ops in (old.ops, new.ops)]
        yield from differ("ops", *names)
        on_gpu = ({op.name for op in ops if op.runs_on_gpu} for ops in (old.ops, new.ops))
        yield from differ("GPU impls", *(each & names[0] & names[1] for each in on_gpu))
    else:
        if new.ops is not None:
            why = "did not load them" if old.ops is None else "is a wheel for several GPUs"
            yield Change(target, "ops", detail=f"not compared, as the baseline {why}")
        if old.schemas is not None and new.schemas is not None:
            yield from differ("op schemas", old.schemas, new.schemas)
    if pair.both_built_here:
        yield from differ("sources", pair.old.sources, pair.new.sources)
    yield from differ("libraries", list(pair.old.libraries), list(pair.new.libraries))
    for was, floor in pair.moved_floors():
        yield Change(target, "floor", detail=f"{floor.name} {was.needs} to {floor.needs}")
    # Two builds of the same sources differ by a few bytes.
    if pair.same_depth and abs(new.size - old.size) > max(old.size // 1000, 1024):
        yield Change(target, "size", detail=f"{_bytes(old.size)} to {_bytes(new.size)}")


def _bytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 10**6 else f"{size / 1e3:,.1f} kB"
