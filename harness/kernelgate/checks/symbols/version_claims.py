"""The `symbols` check's minimum versions: what the wheel needs, beside what it claims."""

from collections.abc import Callable, Iterator, Sequence

from kernelgate.binary import min_versions
from kernelgate.binary.min_versions import Need
from kernelgate.binary.names import demangle, shorten
from kernelgate.binary.package import Binary
from kernelgate.checks.framework.context import Context
from kernelgate.cuda import versions
from kernelgate.cuda.versions import Version, show
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding, Floor, Severity

Needs = Callable[[Binary], list[Need]]
_Ranked = list[tuple[Binary, list[Need]]]


def _of_all(context: Context, needs: Needs) -> _Ranked:
    """Returns the version needs of each library that this target may load, highest first."""
    loadable = context.installed.picked(context.used_binaries, context.target)
    ranked = [(binary, sorted(needs(binary), reverse=True)) for binary in loadable]
    return sorted((pair for pair in ranked if pair[1]), key=lambda p: p[1][0], reverse=True)


def _of_oldest_cuda(context: Context, needs: Needs) -> _Ranked:
    """Returns the version needs of each library, keeping only its least demanding build.

    A package picks among its builds by CUDA version, so an old driver gets an old build.
    """
    ranked = _of_all(context, needs)
    lowest = {(binary.family, binary.gpu): binary for binary, _ in ranked}
    return [pair for pair in ranked if pair[0] in lowest.values()]


def _floor(name: str, ranked: _Ranked, claims: str = "") -> Iterator[Floor]:
    for binary, (need, *_) in ranked[:1]:
        cause = f"{shorten(demangle(need.cause), 60)} in {binary.file.name}"
        yield Floor(name, need.shown, claims, cause)


def measure(context: Context) -> Iterator[Floor]:
    package, target = context.installed.package, context.target
    glibc = min_versions.claimed_glibc(package) or ()
    yield from _floor("glibc", _of_all(context, min_versions.glibc_needs), show(glibc))
    allowed = show(versions.glibcxx_with(glibc, package.machine))
    yield from _floor("libstdc++", _of_all(context, min_versions.libstdcxx_needs), allowed)

    def driver(binary: Binary) -> list[Need]:
        return [*min_versions.driver_needs(binary, target), *min_versions.ptx_needs(binary, target)]

    yield from _floor("driver", _of_oldest_cuda(context, driver))
    runtimes = _of_oldest_cuda(context, min_versions.runtime_needs)
    yield from _floor("CUDA runtime", runtimes, min_versions.claimed_cuda(package))

    binaries, torch = context.used_binaries, context.environment.torch
    python = [(need, binary) for binary in binaries for need in min_versions.python_needs(binary)]
    if python:
        need, binary = max(python, key=lambda pair: (not pair[0].version, pair[0]))
        needs = f"stable ABI {show(need.version)}" if need.version else "one release"
        cause = f"{need.cause} in {binary.file.name}"
        yield Floor("Python", needs, min_versions.claimed_python(package), cause)
    if any(binary.uses_torch for binary in binaries):
        causes = [
            f"{shorten(demangle(min(names, key=len)), 60)} in {binary.file.name}"
            for binary in binaries
            if (names := min_versions.unstable_torch_symbols(binary))
        ]
        needs = "one release" if causes else "stable ABI"
        claims = min_versions.claimed_torch(package, torch.version if torch else "")
        yield Floor("torch", needs, claims, "".join(causes[:1]))


def findings(context: Context) -> Iterator[Finding]:
    """Yields the findings for libraries that need too new a glibc or driver.

    PTX that is too new is left to the `images` check, which names its kernels.
    """
    limits = context.environment.limits
    tagged = min_versions.claimed_glibc(context.installed.package)
    for binary, needs in _of_all(context, min_versions.glibc_needs):
        if limits.glibc and needs[0].version > limits.glibc:
            yield _glibc(binary, needs, limits.glibc, "error", "--glibc")
        elif tagged and needs[0].version > tagged:
            yield _glibc(binary, needs, tagged, "warning", "the wheel's tag")
    if limits.driver:
        ranked = _of_oldest_cuda(
            context, lambda each: min_versions.driver_needs(each, context.target)
        )
        for binary, needs in ranked:
            yield from _driver(binary, needs, limits.driver)


def _driver(binary: Binary, needs: Sequence[Need], driver: int) -> Iterator[Finding]:
    if over := [need for need in needs if need.is_met_by((driver,)) is False]:
        first = over[0]
        wanted = f"a driver {first.shown}" if first.or_beyond else f"driver {first.shown} or newer"
        yield make_finding(
            "driver-too-old",
            f"{first.cause} needs {wanted}, and --driver is {driver}.",
            subject=first.cause,
            library=binary.path,
            hint="Fetch new driver functions at run time with cuGetProcAddress, build with an "
            f"older CUDA, or require driver {first.shown}.",
            items=_items(over),
        )
    elif unknown := [need for need in needs if need.is_met_by((driver,)) is None]:
        message = (
            f"{unknown[0].cause} in {binary.path} is newer than kernelgate's tables, so whether "
            f"driver {driver} has it is not known."
        )
        yield unchecked("could-not-check", message, "Upgrade kernelgate.", unknown[0].cause)


def _items(needs: Sequence[Need]) -> tuple[str, ...]:
    return tuple(f"{demangle(need.cause)} ({need.shown})" for need in needs)


def _glibc(
    binary: Binary, needs: list[Need], limit: Version, severity: Severity, source: str
) -> Finding:
    return make_finding(
        "glibc-too-new",
        f"{needs[0].cause} needs glibc {needs[0].shown}, and {source} says {show(limit)}.",
        subject=needs[0].cause,
        library=binary.path,
        hint=f"Build on a system with glibc {show(limit)}, such as a manylinux image.",
        items=_items([need for need in needs if need.version > limit]),
        level=severity,
    )
