"""Gives a check's child processes the target's GPU, real or virtual."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from kernelgate.binary import families
from kernelgate.builder.recipes.rebuilding import rebuild
from kernelgate.builder.relinking import store
from kernelgate.builder.wrapper import deferred_jit, jit
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions import command_findings, emulated, launch_findings
from kernelgate.cuda.discovery import Gpu
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.emulator.ptx.module import PtxModule
from kernelgate.report.model import Coverage, Finding
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.host.record import Record
from kernelgate.virtual.host.selection import Selector
from kernelgate.virtual.session import Session, open_session

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def session(
    context: Context,
    env: Mapping[str, str],
    timeout: int = 0,
    log: Path = Path(os.devnull),
    devices: int = 1,
    must_be_virtual: bool = False,
    relinked: bool = True,
    selector: Selector | None = None,
) -> Iterator[Session]:
    """Opens a session for a command that uses the wheel.

    With `relinked`, the virtual GPU runs the wheel's binaries as they are linked with the shared
    CUDA runtime.
    """
    build = context.facts.build

    def ptx_of(fingerprint: str, with_lines: bool) -> list[bytes]:
        own = build.ptx_of(fingerprint, with_lines) if build else []
        return own or jit.ptx_of(fingerprint, with_lines)

    emulation = Emulation(context.matrix.emulate, timeout, ptx_of, rebuild, deferred_jit.completed)
    gpu, more = None if must_be_virtual else real_gpu(context, devices), _driver_symbols(context)
    decide, short = context.environment.decide, partial(relative, context)
    accepts = partial(command_findings.why_accepted, decide, str(context.target), short)
    env = _with_toolkit_libraries(context, env)
    with (
        _relinked_binaries(context) if relinked and not gpu else contextlib.nullcontext(),
        open_session(
            context.target, env, log, gpu, more, emulation, devices, accepts, selector
        ) as opened,
    ):
        opened.record.wheel_root = os.path.realpath(context.installed.package.root)
        yield opened


def _relinked_binaries(context: Context) -> contextlib.AbstractContextManager[None]:
    build, package = context.facts.build, context.installed.package
    if not build or not any(build.relinked.glob("*")):
        return contextlib.nullcontext()
    files = [*(package.root / name for name in package.present), *package.prefix.glob("bin/*")]
    return store.standing_in(build.relinked, files, package.prefix)


def _with_toolkit_libraries(context: Context, env: Mapping[str, str]) -> Mapping[str, str]:
    """Returns `env` with the toolkit's libraries last on LD_LIBRARY_PATH, if the wheel needs that.

    An extension of torch gets CUDA's libraries from torch. Any other binary that is built from
    source gets them from the toolkit, which the machine of such a build has installed. A release
    wheel is for other machines.
    """
    build, builder = context.facts.build, context.builder
    if not build or not builder or not any(each.nvcc for each in build.invocations):
        return env
    if build.release or any(binary.uses_torch for binary in context.binaries):
        return env
    folders = filter(None, [env.get("LD_LIBRARY_PATH"), str(builder.toolchain.home / "lib")])
    return {**env, "LD_LIBRARY_PATH": os.pathsep.join(folders)}


def real_gpu(context: Context, devices: int) -> Gpu | None:
    """Returns the real GPU for a command, or None if the command gets the virtual GPU.

    A command that needs several devices always gets virtual ones.
    """
    return context.real_gpu if devices == 1 else None


@contextlib.contextmanager
def on_a_gpu(
    context: Context, env: Mapping[str, str], timeout: int = 0, relinked: bool = True
) -> Iterator[tuple[Mapping[str, str], Record | None]]:
    """Yields a probe's environment variables, and the record of the virtual GPU if it is used.

    A real GPU is not traced here, so its record is None.
    """
    if context.real_gpu:
        yield {**env, "CUDA_VISIBLE_DEVICES": context.real_gpu.selector}, None
    else:
        with session(context, env, timeout, relinked=relinked) as opened:
            yield opened.env, opened.record


def _driver_symbols(context: Context) -> set[str]:
    installed = context.installed
    closures = [installed.resolve(binary).closure for binary in context.used_binaries]
    names = {symbol.name for each in closures for symbol in installed.linker.imports_of(each)}
    return set(filter(families.driver_library, names))


def _short(context: Context, text: str) -> str:
    text = context.installed.source_names.display(text)
    text = launch_findings.shortened(text, [context.matrix.project])
    return context.facts.build.display(text) if context.facts.build else text


def relative(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    return launch_findings.relative(findings, partial(_short, context), context.matrix.project)


def coverage(context: Context, records: Sequence[Record]) -> Coverage | None:
    """Returns the line coverage of device code, or None if no kernel ran.

    Files from which no kernel was launched count too, if their PTX is available.
    """
    build = context.facts.build
    texts = build.all_ptx() if build and not build.fast else ()
    lines = (line for text in texts for line in _lines_of(text))
    return emulated.coverage_of(records, partial(_short, context), lines)


def _lines_of(ptx: bytes) -> set[SourceLine]:
    try:
        return PtxModule(ptx).source_lines() if b".loc" in ptx else set()
    except NotEmulatedError:
        _log.debug("Coverage leaves out a PTX file that could not be read.", exc_info=True)
        return set()
