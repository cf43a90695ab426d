"""images: does each kernel have an image that runs on the target, with a real body?

Healthy wheels hold thousands of kernels for other GPUs, so an absent or hollow kernel is only
counted. It is an error only if nothing runs at all, or if the kernel ran in the baseline (see
`verdict/baseline/regressions.py`).
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from kernelgate.binary.fatbin import count_images
from kernelgate.binary.min_versions import Need, ptx_needs
from kernelgate.binary.names import demangle, demangle_all, qualified_name, shorten, takes_nothing
from kernelgate.binary.package import Binary
from kernelgate.builder.record import Build
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import STANDINGS, Finding, Kernel, Severity
from kernelgate.support.text import count, listing

_WORDS = {"ptx": "from PTX", "too new": "with PTX too new for the driver"}


def run(context: Context) -> Outcome:
    installed, target = context.installed, str(context.target)
    kernels = read_kernels(context)
    findings, facts = list(_unreadable(context, list(kernels))), Facts(kernels=kernels)
    binaries = [binary for binary in kernels if kernels[binary]]
    compilers = installed.run_time_compilers
    if not binaries and not findings:
        others = f"; those that {listing(compilers)} compiles are outside this check"
        return Outcome(None, f"no compiled kernel{others if compilers else ''}", facts=facts)

    # A package loads only one of several builds of a library (its twins), so the build that runs
    # the most kernels on this target stands for them all.
    ranked = sorted(binaries, key=lambda b: _running(context, b) if installed.twins(b) else 0)
    best = list({binary.family: binary for binary in ranked}.values())
    best.sort(key=lambda binary: binary.path)
    findings += _nothing_runs(context, best)
    for binary in filter(lambda each: not each.is_bundled and _any_runs(context, each), best):
        findings += [*_hollow_by_mistake(context, binary), *_needless_suffix(context, binary)]
    findings += _ptx_too_new(context, binaries)
    if compilers:
        message = f"Kernels that are compiled at run time ({listing(compilers)}) are not checked."
        findings.append(make_finding("run-time-kernels", message))
    states = Counter(k.on[target].standing for binary in best for k in kernels[binary])
    parts = [f"{states[each]:,} {_WORDS.get(each, each)}" for each in STANDINGS if states[each]]
    summary = f"{count(states.total(), 'kernel')}: {', '.join(parts)}"
    return Outcome("static", summary, findings, facts=facts)


def read_kernels(context: Context) -> dict[Binary, tuple[Kernel, ...]]:
    """Returns the kernels of each library that this target uses."""
    binaries, installed = context.used_binaries, context.installed
    context.say("reading the kernels")
    new = [binary for binary in binaries if binary not in installed.kernels]
    installed.read_kernels({binary: _sources(context.facts.build, binary) for binary in new})
    return {binary: installed.kernels[binary] for binary in binaries}


def _sources(build: Build | None, binary: Binary) -> dict[int, str]:
    """Returns the source file of each fatbin container, by offset, if its compile was recorded.

    These paths are exact, whereas a cubin's symbols give a bare file name at best.
    """
    if build is None:
        return {}
    origins = build.origins_of(binary).items()
    return {at: build.display(each.sources[0]) for at, each in origins if len(each.sources) == 1}


def _running(context: Context, binary: Binary) -> int:
    target = str(context.target)
    return sum(kernel.on[target].has_code for kernel in context.installed.kernels[binary])


def _any_runs(context: Context, binary: Binary) -> bool:
    target = str(context.target)
    return any(kernel.on[target].has_code for kernel in context.installed.kernels[binary])


def by_template(kernels: Sequence[Kernel]) -> dict[tuple[str, str], list[str]]:
    """Groups the kernels' demangled names by source file and by function template."""
    groups: dict[tuple[str, str], list[str]] = {}
    for kernel, readable in zip(kernels, demangle_all(k.name for k in kernels), strict=True):
        groups.setdefault((kernel.source, qualified_name(readable)), []).append(readable)
    return groups


def describe(source: str, function: str, names: Sequence[str]) -> str:
    what = f"{function} ({len(names):,} instances)" if len(names) > 1 else shorten(names[0])
    return f"{what} in {source}" if source else what


def _unreadable(context: Context, binaries: Sequence[Binary]) -> Iterator[Finding]:
    for binary in binaries:
        units = context.installed.units[binary]
        if unknown := sum(str(context.target) in unit.unknown_on for unit in units):
            message = (
                f"{binary.path} has {count(unknown, 'file')} with only LTO code, or an image of an "
                "unknown kind, for this target. Whether those kernels run is not known."
            )
            if binary.is_bundled:
                yield make_finding("unknown-image", message, binary.path, level="note")
            else:
                yield unchecked("unknown-image", message, "Ship a cubin or PTX too.", binary.path)


def _nothing_runs(context: Context, binaries: Sequence[Binary]) -> Iterator[Finding]:
    installed, target = context.installed, str(context.target)
    own = [binary for binary in binaries if not binary.is_bundled] or binaries
    dead = [
        binary
        for binary in own
        if not _any_runs(context, binary)
        and not any(target in u.unknown_on for u in installed.units[binary])
    ]
    whole = len(dead) == len(own)
    severity: Severity = "error" if whole else "warning"
    for binary in dead:
        kernels = installed.kernels[binary]
        hollow = all(kernel.on[target].state == "hollow" for kernel in kernels)
        if hollow and all(takes_nothing(demangle(kernel.name)) for kernel in kernels):
            continue
        built = ", ".join(count_images(binary.containers))
        why = "all are hollow" if hollow else f"it is built for {built}"
        yield make_finding(
            "hollow-kernel" if hollow else "no-image",
            f"{'Nothing in the package runs here. ' if whole else ''}"
            f"This library has {count(len(kernels), 'kernel')} and nothing for this GPU: {why}.",
            subject=binary.path,
            library=binary.path,
            hint="Add this GPU to its arch list, or make sure that Python never calls it here.",
            items=tuple(demangle_all(kernel.name for kernel in kernels)),
            level=severity,
        )


def _hollow_by_mistake(context: Context, binary: Binary) -> Iterator[Finding]:
    """Yields a warning for each hollow kernel in a build that is for this GPU alone.

    In a build for several GPUs, a hollow kernel is the usual way to leave one GPU out.
    """
    target = context.target
    containers = (container for each in context.used_binaries for container in each.containers)
    alone = all(image.arch == target.arch for each in containers for image in each.images)
    if not ((context.facts.build and not context.facts.build.release) or alone):
        return
    hollow = [k for k in context.installed.kernels[binary] if k.on[str(target)].state == "hollow"]
    for (source, function), names in by_template(hollow).items():
        if not all(map(takes_nothing, names)):
            yield make_finding(
                "hollow-kernel",
                f"{describe(source, function, names)} is hollow in a build made for this very GPU: "
                "its body is compiled out, or only traps.",
                subject=function,
                library=binary.path,
                hint="Widen its #if __CUDA_ARCH__, or make sure that it is never launched here.",
                file=source,
                items=tuple(names),
                level="warning",
            )


def _needless_suffix(context: Context, binary: Binary) -> Iterator[Finding]:
    units = [
        unit
        for unit in context.installed.units[binary]
        if unit.needlessly_specific and unit.kernels and not unit.container.choose(context.target)
    ]
    if units:
        names = [u.source or qualified_name(demangle(u.kernels[0].name)) for u in units]
        yield make_finding(
            "needless-arch-suffix",
            f"Built only for an `a` or `f` arch, and so absent here, although no instruction needs "
            f"that: {listing(names, 2)}.",
            subject=binary.path,
            library=binary.path,
            hint="If these are meant for this GPU too, add it to their arch list.",
            items=tuple(names),
        )


def _ptx_too_new(context: Context, binaries: Sequence[Binary]) -> Iterator[Finding]:
    installed, driver = context.installed, context.environment.limits.driver
    target = str(context.target)
    if driver is None:
        return
    picked = installed.picked(binaries, context.target)
    stuck = {
        b: [k for k in installed.kernels[b] if k.on[target].standing == "too new"] for b in picked
    }
    for binary, kernels in stuck.items():
        # A user with an older driver has an older CUDA, and gets the build for that.
        others = [
            each for each in installed.twins(binary) if each in stuck and each.gpu == binary.gpu
        ]
        if any(not stuck[each] and _any_runs(context, each) for each in others):
            continue
        for need in ptx_needs(binary, context.target):
            if kernels:
                yield _too_new(binary, kernels, need, driver)
            elif need.is_met_by((driver,)) is None:
                message = (
                    f"{binary.path} has {need.cause}, which is newer than kernelgate's tables. "
                    f"Whether driver {driver} compiles it is not known."
                )
                yield unchecked("could-not-check", message, "Upgrade kernelgate.", binary.path)


def _too_new(binary: Binary, kernels: Sequence[Kernel], need: Need, driver: int) -> Finding:
    names = demangle_all(kernel.name for kernel in kernels)
    others = f" (and {len(names) - 1:,} more)" if len(names) > 1 else ""
    return make_finding(
        "ptx-too-new",
        f"{shorten(names[0])}{others} has only {need.cause} for this GPU, which needs "
        f"{'a ' if need.or_beyond else ''}driver {need.shown}; --driver is {driver}.",
        subject=binary.path,
        library=binary.path,
        hint="Ship a cubin for this GPU, or build with an older CUDA.",
        items=tuple(names),
    )


CHECK = Check("images", run, needs=("build",), in_release=True, in_audit=lambda _: True)
