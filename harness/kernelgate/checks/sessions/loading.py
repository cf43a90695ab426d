"""Loads a package's libraries and modules through the probe, with stand-ins for what is absent."""

import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelgate.binary import families
from kernelgate.binary.package import Binary
from kernelgate.builder.toolchain.compilers import build_stub
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions import commands, devices, launch_findings
from kernelgate.checks.subject.installation import Load
from kernelgate.config.matrix import Matrix
from kernelgate.errors import CannotCheckError
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import (
    LOAD,
    Failure,
    Loaded,
    LoadJob,
    LoadRequest,
    Wheel,
    from_plain,
    to_plain,
)
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Finding, Op
from kernelgate.support import cache
from kernelgate.support.files import cache_dir, digest
from kernelgate.support.process import last_line
from kernelgate.virtual.guest.protocol.messages import GapKind
from kernelgate.virtual.host.record import Record

# One file that includes torch's headers takes minutes to compile.
_JIT_TIMEOUT = 1800


def _stub(soname: str, symbols: Iterable[str]) -> str:
    names = sorted(set(symbols))
    folder = cache_dir("stubs") / digest(soname, names)
    cache.kept_folder(folder, lambda into: build_stub(into / soname, names, soname))
    return str(folder / soname)


def library_job(context: Context, binary: Binary, fill_gaps: bool = False) -> LoadJob:
    """Returns the probe's job for loading one library.

    With `fill_gaps`, undefined symbols get stubs, so that the library loads and shows which ops are
    lost with it.
    """
    resolution = context.installed.resolve(binary)
    closure = resolution.closure
    gaps = [s.name for s in resolution.undefined if not families.is_python_symbol(s.name)]
    siblings = list(dict.fromkeys(resolution.from_siblings.values()))
    found = (*closure.beside, *closure.elsewhere)
    return LoadJob(
        name=binary.path,
        module=binary.module,
        file=str(binary.file),
        stand_ins=(_stub("libgaps.so", gaps),) if fill_gaps else (),
        preload=tuple(str(file) for file in reversed(closure.files) if file in found),
        siblings=tuple(str(sibling.file) for sibling in siblings),
    )


def wheel_of(context: Context) -> Wheel:
    installed, binaries = context.installed, context.used_binaries
    beside = [f for binary in binaries for f in reversed(installed.resolve(binary).closure.beside)]
    preload = tuple(dict.fromkeys(map(str, beside)))
    return Wheel(str(installed.package.root), installed.package.top_level, preload)


def module_job(context: Context, module: str) -> LoadJob:
    return LoadJob(module, module, preload=wheel_of(context).preload)


def load(context: Context, jobs: Sequence[LoadJob]) -> list[Load]:
    """Returns the result of each load job, and runs the probe for those that have none yet.

    Targets that share a wheel share its results, unless a real GPU was used or the loaded code
    asked what the GPU is.
    """
    kept, env = context.installed.loads, tuple(context.matrix.recipe(context.target).env.items())

    def known(job: LoadJob) -> Load | None:
        return kept.get((job, env, context.target)) or kept.get((job, env, None))

    if new := [job for job in jobs if not known(job)]:
        for job, each in zip(new, _recalled(context, new) or _probe(context, new), strict=True):
            own = each.asked or not each.virtual
            kept[job, env, context.target if own else None] = replace(each, log=context.log)
    loads = list(filter(None, map(known, jobs)))
    # A failure that another target met first is described in that target's log, so copy the log.
    log = next((each.log for each in loads if isinstance(each.result, Failure)), None)
    if log and log.exists() and not context.log.exists():
        shutil.copyfile(log, context.log)
    return loads


def _cache_key(context: Context, jobs: Sequence[LoadJob]) -> cache.Inputs:
    env = context.installed.variables_for_a_key(context.matrix.recipe(context.target).env)
    return {
        "what is loaded": jobs,
        "the wheel": cache.stamp(str(context.installed.package.source)),
        "the GPU": (context.target, context.real_gpu),
        "the timeout": context.matrix.import_timeout,
        **cache.surroundings(env),
    }


def _recalled(context: Context, jobs: Sequence[LoadJob]) -> list[Load] | None:
    if not (context.facts.build and context.facts.build.reused and context.workspace):
        return None
    what = f"the import on {context.target}"
    kept = cache.recall(context.workspace / "loads.json", _cache_key(context, jobs), what)
    return [replace(each, reused=True) for each in from_plain(kept, list[Load])] if kept else None


def time_limit(context: Context) -> int:
    """Returns the seconds that one load may take. A JIT's compile gets more than the default."""
    limit = context.matrix.import_timeout
    is_raised = limit == Matrix.import_timeout and context.installed.may_compile_on_import
    return _JIT_TIMEOUT if is_raised else limit


def _lacks_device_code(context: Context) -> bool:
    return context.is_fast and bool(context.installed.package.binaries)


def _probe(context: Context, jobs: Sequence[LoadJob], relinked: bool = False) -> list[Load]:
    """Loads the wheel's own binaries, and their relinked copies only if loading calls CUDA."""
    installed, limit = context.installed, time_limit(context)
    request = LoadRequest(wheel_of(context), tuple(jobs), limit)
    env = installed.variables(context.matrix.recipe(context.target).env)
    if installed.may_compile_on_import:
        env = commands.with_compilers(context, env)
    env["KERNELGATE_NO_DEVICE_CODE"] = "1" if _lacks_device_code(context) else ""
    with devices.on_a_gpu(context, env, relinked=relinked) as (variables, record):
        allowed = 300 + limit * len(jobs)
        started = time.time_ns()
        probed = run_probe(LOAD, request, variables, context.log, allowed, context.say)
    if (results := probed.answer.results) is None:
        raise CannotCheckError(
            f"torch itself did not load: {last_line(probed.output)}. Repair the environment."
        )
    is_static = record and any(gap.kind == GapKind.STATIC_RUNTIME for gap in record.gaps)
    if is_static and context.facts.build and not relinked:
        return _probe(context, jobs, relinked=True)
    seen = tuple(_seen_by(context, record)) if record else ()
    loads = [Load(each, bool(record), bool(record and record.asked), seen) for each in results]
    loaded = [each for each in results if isinstance(each, Loaded)]
    # A failure is never cached, so the next run tries it again and writes its log.
    if context.workspace and context.facts.build and not seen and loaded == results:
        # The virtual GPU's folder is new in every run, so its files are no inputs of the cache.
        session = variables["PYTHONPATH"].split(":")[:1] if record else []
        own = (str(context.workspace), *session)
        inputs = {name for each in loaded for name in each.files if not name.startswith(own)}
        lean = [
            replace(a, result=Loaded(b.ops, b.defined_in_python))
            for a, b in zip(loads, loaded, strict=True)
        ]
        note = context.workspace / "loads.json"
        cache.remember(note, _cache_key(context, jobs), to_plain(lean), inputs, started)
    return loads


def _seen_by(context: Context, record: Record) -> list[Finding]:
    seen = launch_findings.obstacles(record)
    if _lacks_device_code(context) and (
        record.problems or any(gap.kind == GapKind.UNREGISTERED for gap in record.gaps)
    ):
        message = "It uses its kernels while it loads, and --fast has not built them."
        return [unchecked("could-not-check", message, "Run without --fast.")]
    return devices.relative(context, seen)


def ops_of(context: Context, result: Loaded | Failure, library: str) -> list[Op]:
    source = context.installed.source_names.display
    ops = result.ops if isinstance(result, Loaded) else ()
    show = context.facts.build.display if context.facts.build else str
    return [replace(op, library=library, file=show(source(op.file))) for op in ops]
