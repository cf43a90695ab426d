"""build: does the project compile for this target, and is the target's code in the wheel?"""

import logging
import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from kernelgate.binary.fatbin import count_images, linked_at_load
from kernelgate.binary.package import Binary, Package, install_wheel, is_torch, with_files
from kernelgate.builder.prebuilt import prebuilt_files
from kernelgate.builder.project import cuda_advice, switches
from kernelgate.builder.record import Build
from kernelgate.builder.toolchain.nvcc import Toolchain
from kernelgate.builder.wrapper.fast import MARK, SYNTAX_ONLY
from kernelgate.builder.wrapper.main import Invocation
from kernelgate.checks.builds.failure import FORCE_BUILD, explain_failure
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.subject.installation import Installation
from kernelgate.config.builds import Prebuilt
from kernelgate.cuda.targets import Image, Target
from kernelgate.errors import CannotCheckError, CorruptError
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding
from kernelgate.support.files import empty_dir, locked, remove
from kernelgate.support.text import count, listing

_log = logging.getLogger(__name__)

_DEFAULTS = ({"sm_75", "compute_75"}, {"sm_52", "compute_52"})


def run(context: Context) -> Outcome:
    builder, target = context.builder, context.target
    if builder is None or context.workspace is None:
        return _built_elsewhere(context)
    if context.build_files is None or context.build_files.may_compile:
        require_the_arch(builder.toolchain, target)
    built_for, folder = context.shared_build or (target, context.workspace)
    recipe = context.matrix.recipe(built_for)
    kept = context.out / "wheels" / str(target)
    remove(kept)
    with locked(folder):
        build = builder.build(built_for, recipe, folder, context.log, context.say)
    if build.wheel is None:
        return Outcome("static", "no wheel", [explain_failure(build, recipe)])
    try:
        package = install_wheel(build.wheel, empty_dir(context.workspace / "site"))
    except CorruptError as error:
        finding = make_finding("build-error", str(error), hint="Check what the build packs.")
        return Outcome("static", "no usable wheel", [finding])
    installation = Installation(package, context.environment, [target], context.log, build.sources)
    facts = Facts(build, installation)
    if not package.binaries and not _why_device_code_is_due(context.knowing(facts)):
        installation.require_something_to_check(build.sources.project)
    # A --fast wheel has no device code, and is not kept, so that nobody ships it by mistake.
    if not build.fast:
        shutil.copy(build.wheel, empty_dir(kept))
    try:
        outcome = replace(_inspect(context.knowing(facts), build), facts=facts)
    except CannotCheckError as error:
        outcome = Outcome.could_not_check(str(error), facts)
    for wanted in recipe.prebuilt:
        outcome = _with_prebuilt(context.knowing(outcome.facts), outcome, wanted)
    return outcome


def _with_prebuilt(context: Context, outcome: Outcome, wanted: Prebuilt) -> Outcome:
    """Adds a released wheel's files to the installed package. What the build made always stays."""
    context.say(f"taking files from {wanted.name}")
    built, files = context.installed.package, prebuilt_files(wanted, context.log)
    if not (taken := {name: file for name, file in files.items() if name not in built.files}):
        return outcome
    package = with_files(built, taken)
    installation = Installation(
        package, context.environment, [context.target], context.log, context.installed.sources
    )
    names = listing([os.path.basename(name) for name in taken], 8)
    message = f"{listing(list(taken), 3)} came from {wanted.name}, and not from these sources."
    hint = "To check those sources too, build them, and remove the entry in [build.prebuilt]."
    note = make_finding("prebuilt", message, wanted.name, hint=hint, items=tuple(taken))
    return replace(
        outcome,
        summary=f"{outcome.summary}; from {wanted.name}: {names}".removeprefix("; "),
        findings=[*outcome.findings, note],
        facts=replace(outcome.facts, installation=installation),
    )


def require_the_arch(toolchain: Toolchain, target: Target) -> None:
    if target.arch not in toolchain.archs:
        raise CannotCheckError(
            f"nvcc {toolchain.version} cannot compile for {target}, which came with CUDA "
            f"{target.first_cuda}. Use a torch and a toolkit that have it, or drop the target."
        )


def _built_elsewhere(context: Context) -> Outcome:
    """Fails a pure-Python wheel whose project asks for an extension. Other wheels are skipped."""
    if not context.installed.package.binaries and (why := _why_device_code_is_due(context)):
        message = f"{why}, but this wheel holds no compiled library."
        finding = make_finding("no-device-code", message, hint="Build the wheel with CUDA on.")
        return Outcome("static", "the wheel was built elsewhere", [finding])
    raise NotRunError("the wheel was built elsewhere")


def _inspect(context: Context, build: Build) -> Outcome:
    context.require_a_match()
    package = context.installed.package
    left_out = [each for each in build.invocations if each.host_only]
    code = _host_code(context, build, left_out) if left_out else _device_code(context, build)
    findings = [*code, *_environment(context, package)]
    images = count_images(c for b in context.binaries if not build.fast for c in b.containers)
    if build.fast and package.binaries:
        findings.append(_fast_note(build))
    held = "host code only" if build.fast else ", ".join(images) or "no device code"
    compiles = [each for each in build.invocations if each.sources]
    summary = (
        f"{count(len(package.binaries), 'library')} with {held}; "
        f"{count(len(compiles) + len(build.unseen), 'file')} compiled, "
        f"{sum(each.cached for each in compiles)} of them from the cache"
    )
    if not package.binaries and not compiles:
        summary = "a pure-Python wheel" + (", built once" if context.shared_build else "")
    if files := tuple(context.matrix.build.leave_out):
        summary += f"; left out: {listing([os.path.basename(name) for name in files], len(files))}"
        message = f"Nothing was built or checked that comes from {listing(files, 3)}."
        hint = "To check it too, take it out of [build.leave-out]."
        findings.append(make_finding("left-out", message, hint=hint, items=files))
    if build.reused:
        summary += "; reused, as nothing has changed"
    return Outcome("static", summary, findings)


def _why_device_code_is_due(context: Context) -> str:
    """Returns the evidence that the wheel should hold device code, or an empty text."""
    build, files = context.facts.build, context.installed.package.files
    compiles = [each for each in build.invocations if each.nvcc and each.sources] if build else []
    # A package may load its device code from files of its own.
    is_packed = any(name.endswith((".cubin", ".fatbin", ".ptx")) for name in files)
    if build and is_packed and (compiles or build.unseen) and not any(i.status for i in compiles):
        return ""
    if context.build_files and (asking := context.build_files.asking_for_cuda(files)):
        return f"{asking} asks for CUDA code"
    names = [*(n for each in compiles for n in each.sources), *(build.unseen if build else ())]
    own = [n for n in names if n.endswith(".cu") and "CMakeFiles" not in n]
    return f"The build ran nvcc on {build.display(own[0])}" if build and own else ""


def _fast_note(build: Build) -> Finding:
    message = "Device code was not built (--fast), so an error that only it has would not show."
    if number := sum(each.host_only == "syntax" and not each.ptx for each in build.invocations):
        message += f" {count(number, 'file')} took the slower way, {SYNTAX_ONLY}."
    whole = [i for i in build.invocations if i.nvcc and i.sources and not i.host_only]
    if number := len(whole) + len(build.unseen):
        message += (
            f" {count(number, 'file')} had to be compiled in full: for -rdc, a compiler cache of "
            "the project's that could keep the object, or an nvcc with no quicker way."
        )
    return make_finding("device-code-not-built", message, hint="Run without --fast too.")


def _host_code(context: Context, build: Build, compiles: list[Invocation]) -> Iterator[Finding]:
    """Yields the findings for a --fast build, in which only the nvcc flags show the archs."""
    if not any(binary.elf.find(MARK) or binary.containers for binary in context.binaries):
        yield from _lack_of_device_code(context, build)
        return
    for binary in context.binaries:
        ours = build.unseen or binary.elf.find(MARK) or build.origins_of(binary)
        if binary.containers and not ours and (binary.uses_torch or binary.module):
            yield _not_compiled(build, binary)
    every = [each for each in build.invocations if each.nvcc and each.sources]
    images = [Image.parse(name) for each in every for name in each.asked_for]
    # `-arch=sm_80` also makes PTX, and `-arch=all` makes whatever there is.
    by_arch = any(each.implies_ptx for each in every)
    if not by_arch and not any(image is None or context.target.runs(image) for image in images):
        yield _arch_not_built(context, compiles, [], whole=True)


def _not_compiled(build: Build, binary: Binary) -> Finding:
    names = switches(build.sources.project, FORCE_BUILD)
    return make_finding(
        "not-compiled",
        "This build did not compile the device code in this library: it was copied or "
        "downloaded, so the sources were not tested.",
        subject=binary.path,
        library=binary.path,
        hint="Make the build compile from source, through [build] env"
        + (f". setup.py reads {listing(names)}." if names else "."),
    )


def _device_code(context: Context, build: Build) -> Iterator[Finding]:
    if stale := [binary.path for binary in context.binaries if binary.elf.find(MARK)]:
        message = "It holds an object of a --fast build, which a cache of the project's has kept."
        hint = "Empty that cache, and switch it off through [build] env."
        yield from (make_finding("not-compiled", message, path, path, hint) for path in stale)
        return
    with_code = [binary for binary in context.binaries if binary.containers]
    if not with_code:
        yield from _lack_of_device_code(context, build)
        return
    ours = [b for b in with_code if build.unseen or build.origins_of(b)]
    for binary in with_code:
        # A library that the wheel merely bundles, such as nvjpeg, need not be compiled here.
        if binary not in ours and (not ours or binary.uses_torch or binary.module):
            yield _not_compiled(build, binary)
    runnable = [
        binary
        for binary in ours
        if any(container.choose(context.target) for container in binary.containers)
        or linked_at_load(binary.elf, context.target)
    ]
    by_default = [binary for binary in runnable if _only_default_arch(build, binary)]
    if len(runnable) == len(by_default) and ours:
        origins = [each for binary in ours for each in build.origins_of(binary).values()]
        yield _arch_not_built(context, origins, ours, whole=True)
    else:
        for binary in by_default:
            yield _arch_not_built(context, [*build.origins_of(binary).values()], [binary], False)


def _only_default_arch(build: Build, binary: Binary) -> bool:
    if origins := build.origins_of(binary):
        return not any(each.asked_for for each in origins.values())
    return set(count_images(binary.containers)) in _DEFAULTS


def _lack_of_device_code(context: Context, build: Build) -> Iterator[Finding]:
    installed = context.installed
    why = _why_device_code_is_due(context)
    # An extension that only calls CUDA's libraries has no .cu file, and rightly no device code.
    if why and (build.sources.ending_in(".cu") or not installed.package.binaries):
        yield _no_device_code(context, build, why)
    elif installed.package.binaries and not installed.may_have_run_time_kernels:
        message = "The build compiles no .cu file, so nothing in it depends on the target."
        hint = "Check that this is intended."
        yield make_finding("no-device-code", message, hint=hint, level="warning")


def _no_device_code(context: Context, build: Build, why: str) -> Finding:
    recipe = context.matrix.recipe(context.target)
    return make_finding(
        "no-device-code",
        f"{why}, but the wheel for {context.target} holds no device code.",
        hint=cuda_advice(build.sources.project, os.environ | recipe.env, recipe.config_settings),
    )


def _arch_not_built(
    context: Context, origins: list[Invocation], binaries: list[Binary], whole: bool
) -> Finding:
    target = context.target
    named = list(dict.fromkeys(name for each in origins for name in each.asked_for))
    built = named or list(count_images(c for binary in binaries for c in binary.containers))
    lookalikes = [flag for each in origins if not each.asked_for for flag in each.arch_lookalikes]
    if lookalikes:
        hint = (
            f"torch drops its arch list when any nvcc flag contains the letters 'arch', as "
            f"{lookalikes[0]} does. Remove that flag, or pass -gencode flags yourself."
        )
    else:
        hint = f"Take the archs from TORCH_CUDA_ARCH_LIST, or add sm_{target.arch}."
    default = not named if origins else set(built) in _DEFAULTS
    verdict = "That is only nvcc's default" if default else f"None of that is code for {target}"
    return make_finding(
        "arch-not-built",
        f"Asked for {context.matrix.recipe(target).arch}, but the build made "
        f"{', '.join(built) or 'what nvcc makes with no arch'}. {verdict}.",
        subject=str(target),
        library=binaries[0].path if len(binaries) == 1 else "",
        hint=hint,
        level="error" if whole else "warning",
    )


def _environment(context: Context, package: Package) -> Iterator[Finding]:
    torch, target = context.environment.torch, context.target
    demands = [("Python", package.requires_python, platform.python_version())]
    demands += [
        ("torch", str(r.specifier), torch.version)
        for r in package.requires
        if torch and is_torch(r)
    ]
    for name, wanted, version in demands:
        try:
            fits = SpecifierSet(wanted).contains(version, prereleases=True)
        except InvalidSpecifier:
            _log.info("%s %s is no valid specifier, and is not compared", name, wanted)
            continue
        if not fits:
            yield make_finding(
                "environment-mismatch",
                f"The project asks for {name} {wanted}, and was checked on {version}.",
                subject=name,
                hint=f"Run kernelgate on a {name} that its users have.",
            )
    if package.binaries and target.host not in ("", platform.machine()):
        yield make_finding(
            "host-differs",
            f"{target} ships with an {target.host} CPU; this was built on {platform.machine()}.",
            hint=f"Run it on an {target.host} runner too, if the build differs by CPU.",
        )


CHECK = Check("build", run, in_fast=True, in_release=True)
