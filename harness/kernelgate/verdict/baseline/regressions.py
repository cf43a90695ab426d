"""Decides which losses since the baseline are regressions.

Lost ops are left to the `ops` check, which sees all targets.
"""

from collections.abc import Iterator

from kernelgate.binary.names import base_name, demangle
from kernelgate.checks.images import by_template, describe
from kernelgate.checks.subject.source_search import SourceSearch
from kernelgate.cuda import versions
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding, Floor, Kernel
from kernelgate.support.text import count
from kernelgate.verdict.baseline.pair import Pair

# For each state of a lost kernel: the finding's code, what has become of the kernel, and the fix.
_LOST = {
    "absent": ("no-image", "it has no image for this GPU", "Put this GPU back in its arch list."),
    "hollow": ("hollow-kernel", "its body is compiled out, or only traps", "Widen its #if again."),
}


def raised_floors(pair: Pair) -> Iterator[Finding]:
    """Yields a warning for each minimum version that rose since the baseline.

    A rise is no error, since a newer build machine raises minimum versions too. --glibc and
    --driver set the limits that fail a run.
    """

    def height(floor: Floor) -> tuple[bool, versions.Version, bool]:
        return floor.needs == "one release", versions.parse(floor.needs), "newer" in floor.needs

    for was, now in pair.moved_floors():
        if height(now) > height(was):
            message = f"The minimum {now.name} rose from {was.needs} to {now.needs}: {now.cause}."
            hint = "Check that this is meant: users with an older one cannot load it."
            yield make_finding("floor-raised", message, f"{now.name} {now.needs}", hint=hint)


def lost_kernels(pair: Pair) -> Iterator[Finding]:
    """Yields errors for the kernels that ran in the baseline, still exist, and no longer run.

    A kernel is followed even if it has moved to another library.
    """
    old, new = pair.old, pair.new
    if old.running and new.read_kernels and not new.kernels:
        message = (
            f"The baseline ran {count(len(old.running), 'kernel')} here; this has none at all."
        )
        yield make_finding("no-image", message, pair.target, hint="Build it with CUDA.")
    stopped = old.running_names - new.running_names
    lost: dict[tuple[str, str], list[Kernel]] = {}
    for (path, name), kernel in new.kernels.items():
        state: str = kernel.on[pair.target].state
        ran = (path, name) in old.running if (path, name) in old.kernels else name in stopped
        if ran and state in _LOST:
            lost.setdefault((path, state), []).append(kernel)
    for (path, state), kernels in lost.items():
        code, now, hint = _LOST[state]
        for (source, function), names in by_template(kernels).items():
            message = f"{describe(source, function, names)} ran in the baseline; now {now}."
            library = new.libraries[path].path
            yield make_finding(
                code, message, function, library, hint, source, items=(*names,), level="error"
            )


def dropped_overrides(pair: Pair) -> Iterator[Finding]:
    """Yields a warning for each method of a plugin that only the baseline's core had.

    This is no error, since a plugin may keep the method for the older core.
    """
    bases = {
        (each.plugin, each.name): each.base for each in pair.old.inventory.plugin_methods or ()
    }
    for method in pair.new.inventory.plugin_methods or ():
        if not method.base and (base := bases.get((method.plugin, method.name))):
            yield make_finding(
                "plugin-drift",
                f"{method.name} overrode a method of {base} in the baseline. That method is gone, "
                "so the core no longer asks it.",
                method.name,
                method.plugin,
                "Implement what has taken its place in the core, or delete it.",
                method.file,
                line=method.line,
                level="warning",
            )


def dropped_sources(pair: Pair, search: SourceSearch | None) -> Iterator[Finding]:
    """Yields a finding for each source file or library that only the baseline built.

    A file that was deleted from the tree was not dropped by mistake, and is not reported.
    """
    if search is None or not pair.same_kind_of_build:
        return
    hint = "Check the arch filter that selects it. If this is meant, add an [[allow]]."
    gone = _no_longer_built(pair, search)
    for name in sorted(gone.intersection(search.files)):
        message = f"The baseline built {name}, which is in the tree and no longer built."
        yield make_finding("source-dropped", message, name, hint=hint, file=name)
    # A library can vanish while its sources are built into another. If there is a new library, it
    # may be the old one renamed, so nothing is reported.
    old, new = pair.old.libraries, pair.new.libraries
    if pair.both_built_here and not gone and new.keys() <= old.keys():
        for name in sorted(old[path].path for path in old.keys() - new.keys()):
            message = f"The baseline built {name}, which is no longer in the wheel."
            yield make_finding("source-dropped", message, name, name, hint)


def _no_longer_built(pair: Pair, search: SourceSearch) -> set[str]:
    """Returns the source files that the baseline built, and this build did not.

    A baseline wheel lists no sources, but its lost kernels lead to the files that define them.
    """
    if pair.both_built_here:
        return pair.old.sources - pair.new.sources
    if not pair.new.read_kernels:
        return set()
    lost = pair.old.running_names - {name for _, name in pair.new.kernels}
    places = map(search.definitions, {base_name(demangle(name)) for name in lost})
    return {found[0].file for found in places if len(found) == 1} - pair.new.sources
