"""Builds a project for one target, in a workspace that belongs to that target."""

import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.binary.package import parse_requirements
from kernelgate.builder import reuse
from kernelgate.builder.copies import leave_out, sync_tree
from kernelgate.builder.gpu import gpu_for_build
from kernelgate.builder.inputs import outside_inputs
from kernelgate.builder.progress import Steps
from kernelgate.builder.project import BuildSystem
from kernelgate.builder.pyenv.overlays import Overlays, is_satisfied
from kernelgate.builder.pyenv.venvs import Venv, in_venv, pythonpath_of
from kernelgate.builder.record import Build, relinked_in
from kernelgate.builder.relinking.shims import relinking_variables
from kernelgate.builder.reuse import LastBuild, Update
from kernelgate.builder.sources import Sources
from kernelgate.builder.toolchain.nvcc import Toolchain
from kernelgate.builder.wrapper import fast
from kernelgate.builder.wrapper.main import read_invocations
from kernelgate.builder.wrapper.shims import install_shims
from kernelgate.config.builds import Recipe
from kernelgate.cuda.targets import Target
from kernelgate.errors import CannotCheckError
from kernelgate.support import activity, cache
from kernelgate.support.files import cache_dir, digest, empty_dir, file_digest
from kernelgate.support.parallel import cores, memory
from kernelgate.support.process import kill_marked, run_logged
from kernelgate.support.text import listing

_log = logging.getLogger(__name__)

_BYTES_A_JOB, _MAX_JOBS = 3 * 2**30, 512
# Every process of a build has this environment variable, set to the build's workspace.
_MARK = "KERNELGATE_WORKSPACE"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# Files with these endings say what CMake downloads, and how it patches the downloads.
_DOWNLOAD_RULES = ("CMakeLists.txt", ".cmake", ".patch", ".diff")


@dataclass(frozen=True)
class Builder:
    sources: Sources
    system: BuildSystem
    toolchain: Toolchain
    overlays: Overlays
    fast: bool = False
    # The recipe of the release wheel, if one wheel is built for all targets.
    release: Recipe | None = None
    # Whether the last run's build may be reused if nothing has changed.
    reuse: bool = True
    # Whether a `fast` build keeps its kernels launchable. A file's PTX is then compiled when one of
    # its kernels is launched.
    defers: bool = False
    _made: dict[Path, Build] = field(default_factory=dict)

    def build(
        self,
        target: Target,
        recipe: Recipe,
        workspace: Path,
        log: Path,
        say: Callable[[str], None],
    ) -> Build:
        recipe = self.release or recipe
        if workspace not in self._made:
            self._made[workspace] = self._build_or_reuse(target, recipe, workspace, log, say)
        return self._made[workspace]

    @property
    def _fast_way(self) -> str:
        way = self.toolchain.fast_way if self.fast else ""
        return "deferred" if way and self.defers else way

    def _key(self, recipe: Recipe) -> cache.Inputs:
        """Returns the build's settings, tools and git state, but not its files."""
        compilers = [os.environ.get("CC", "cc"), os.environ.get("CXX", "c++"), "gcc", "g++", "ld"]
        found = [shutil.which(word) for each in compilers for word in each.split()]
        return {
            "the commit, its tag or a link": self.sources.fingerprint(),
            "the matrix file's build settings": replace(
                recipe, timeout=0, libraries=(), prebuilt=()
            ),
            "the CUDA toolkit": self.toolchain.home,
            "the host compiler": [(name, cache.stamp(name)) for name in found if name],
            **cache.surroundings(os.environ),
        }

    def _build_or_reuse(
        self, target: Target, recipe: Recipe, workspace: Path, log: Path, say: Callable[[str], None]
    ) -> Build:
        """Builds the target, and reuses as much of the last build as the changes allow."""
        key, tree, root = self._key(recipe), workspace / "tree", self.sources.root
        what, start = f"the build for {workspace.name}", time.monotonic()
        last = LastBuild.recall(workspace, key, what) if self.reuse else None
        contents = self.sources.contents(root) if last else {}
        if last:
            if not (changes := last.changes(contents)):
                _log.info("%s is reused, as nothing has changed", what)
                return self._reused(last, workspace, log)
            _log.info("%s is not reused: %s changed", what, listing(sorted(changes)))
        # The pruner measures a folder again once the folder's ctime has changed.
        workspace.parent.touch()
        cache.has_grown()
        # Build processes survive if an earlier run was killed together with its guard process.
        while kill_marked(_MARK, str(workspace)):
            time.sleep(0.05)
        for note in (reuse.NOTE, "loads.json"):
            (workspace / note).unlink(missing_ok=True)
        build = None
        if last and last.can_go_on(tree, contents):
            _log.info("%s goes on in CMake's last build folder", what)
            update = Update(last, root, workspace, contents)
            build, since = self._run(target, recipe, workspace, log, say)
            contents, stayed = update.contents, update.conclude(build.wheel)
            build = None if stayed is None else _with_cached(build, workspace, stayed)
        if not build:
            _log.info("%s starts from a fresh copy, in %s", what, tree)
            say("copying the sources")
            self._fresh_tree(workspace, recipe)
            # The digests are taken from the copy, which the user cannot edit during the build.
            contents = self.sources.contents(tree)
            leave_out(self._project_in(workspace), recipe.leave_out)
            empty_dir(workspace / "records")
            build, since = self._run(target, recipe, workspace, log, say)
        _log_compiles(build, workspace.name)
        _log.info("%s took %.2f s", what, time.monotonic() - start)
        if build.wheel and (inputs := self._outside_inputs(build, workspace)) is not None:
            last = LastBuild.of(build.wheel, build.output, contents, tree, build.invocations)
            last.remember(workspace, key, inputs, since)
        elif build.wheel:
            _log.info("%s will not be reused, since some of its inputs are unknown", what)
        return build

    def _project_in(self, workspace: Path) -> Path:
        return workspace / "tree" / self.sources.project.relative_to(self.sources.root)

    def _reused(self, last: LastBuild, workspace: Path, log: Path) -> Build:
        with log.open("a", errors="replace") as file:
            file.write(f"Nothing has changed since this build:\n{last.output}")
        return Build(
            sources=self.sources,
            tree=workspace / "tree",
            wheel=Path(last.wheel),
            status=0,
            output="",
            invocations=[replace(i, cached=True) for i in read_invocations(workspace / "records")],
            unseen=[],
            not_installed={},
            fast=self.fast,
            release=bool(self.release),
            reused=True,
        )

    def _outside_inputs(self, build: Build, workspace: Path) -> set[str] | None:
        """Returns the build's inputs outside its workspace, or None if some are unknown."""
        if build.unseen or build.not_installed or not all(i.traced for i in build.invocations):
            return None
        noted = workspace / "records" / "reads"
        reads = os.fsdecode(noted.read_bytes()).split("\0")[:-1] if noted.exists() else []
        return outside_inputs(self.sources, build.invocations, reads)

    def _run(
        self, target: Target, recipe: Recipe, workspace: Path, log: Path, say: Callable[[str], None]
    ) -> tuple[Build, int]:
        """Runs the project's own build. Returns the result and the start time in nanoseconds."""
        tree, project = workspace / "tree", self._project_in(workspace)
        records, wheels = workspace / "records", empty_dir(workspace / "wheels")
        trace = records / "unseen.csv"
        needed = parse_requirements([*self.system.requires, *recipe.requires])
        tools = ["ninja", "cmake"] if self.sources.ending_in("CMakeLists.txt") else ["ninja"]
        not_installed: dict[str, str] = {}
        starts: list[int] = []
        # What the build has asked of the virtual GPU, and that GPU lacks.
        gaps: list[str] = []

        def so_far() -> Build:
            return Build(
                sources=self.sources,
                tree=tree,
                wheel=None,
                status=None,
                output="",
                invocations=read_invocations(records),
                unseen=_unseen(trace, project),
                not_installed=not_installed,
                fast=self.fast,
                release=bool(self.release),
            )

        def built_ptx(fingerprint: str, with_lines: bool) -> list[bytes]:
            return so_far().ptx_of(fingerprint, with_lines)

        def attempt(command: Sequence[str], extra: Sequence[str] = ()) -> tuple[int | None, str]:
            say("installing the build's requirements")
            overlay = self.overlays.get([*needed, *parse_requirements([*tools, *extra])], log)
            not_installed.update((k, v) for k, v in overlay.failed.items() if k not in tools)
            env = self._environment(target, recipe, workspace, overlay.folder, trace)
            if "/" in command[0] and (program := shutil.which(project / command[0])):
                command = in_venv(command, Path(program), env)
            # The shell looks the command up on the build's PATH, and reports a missing one.
            command = ["/bin/sh", "-c", 'exec "$@"', "command", *command]
            progress = Steps(log, records)

            def run(variables: Mapping[str, str]) -> tuple[int | None, str]:
                return run_logged(
                    command,
                    log,
                    env={**variables, activity.FOLDER_VARIABLE: str(records)},
                    cwd=project,
                    timeout=recipe.timeout,
                    tick=lambda: say(str(progress)),
                )

            starts.append(time.time_ns())
            # A release wheel is for all targets, so its build sees the GPU of none.
            if self.release or recipe.env.get(_VISIBLE) == "":
                return run(env | {_VISIBLE: recipe.env.get(_VISIBLE, "")})
            shims, home = workspace / "shims", self.toolchain.home
            with gpu_for_build(target, env, shims, home, built_ptx) as session:
                result = run(session.env)
            gaps.extend(map(str, session.record.gaps))
            return result

        def hook(name: str, output: Path) -> list[str]:
            return self._hook(name, recipe, output, records / "reads")

        before = {file: file.stat().st_mtime_ns for file in tree.rglob("*.whl")}
        command = [word.replace("{out}", str(wheels)) for word in recipe.command]
        command = [word.replace("{project}", str(project)) for word in command]
        status, output = attempt(command or hook("wheel", wheels))
        if status and not command and not any(records.glob("*.json")):
            # The backend is asked for its requirements only after a failure: asking costs an import
            # of torch, and the answer is nearly always empty.
            answer = records / "requires"
            attempt(hook("requires", answer))
            extra = json.loads(answer.read_text()) if answer.exists() else []
            if not all(map(is_satisfied, parse_requirements(extra))):
                status, output = attempt(hook("wheel", wheels), extra)

        new = [file for file in tree.rglob("*.whl") if before.get(file) != file.stat().st_mtime_ns]
        found = list(wheels.glob("*.whl")) or new
        wheel = max(found, key=os.path.getmtime) if found and status == 0 else None
        build = replace(so_far(), wheel=wheel, status=status, output=output)
        for gap in gaps:
            _log.info("the build for %s has used the GPU: %s", workspace.name, gap)
        if status and gaps and not any(each.status for each in build.invocations):
            raise CannotCheckError(
                f"The build uses the GPU, and has failed. {build.display(gaps[0])} To build with "
                f'no GPU, set {_VISIBLE} = "" in [build] env.'
            )
        return build, starts[-1]

    def _fresh_tree(self, workspace: Path, recipe: Recipe) -> None:
        tree, note = workspace / "tree", workspace / "downloads.json"
        rules = [self.sources.root / n for n in self.sources.files if n.endswith(_DOWNLOAD_RULES)]
        contents = [file_digest(file) for file in rules if file.is_file()]
        key = digest(recipe.arch, recipe.env, recipe.config_settings, self.toolchain.home, contents)
        tree.mkdir(exist_ok=True)
        sync_tree(self.sources, tree, self.reuse and bool(cache.recall(note, key)))
        cache.remember(note, key, True)

    def _hook(self, hook: str, recipe: Recipe, output: Path, reads: Path) -> list[str]:
        request = {
            "hook": hook,
            "backend": self.system.backend,
            "backend_path": self.system.backend_path,
            "settings": recipe.config_settings,
            "output": str(output),
            "reads": str(reads),
        }
        return ["python", "-P", str(Path(__file__).with_name("backend.py")), json.dumps(request)]

    def _environment(
        self, target: Target, recipe: Recipe, workspace: Path, overlay: Path | None, trace: Path
    ) -> dict[str, str]:
        jobs = str(job_limit(os.environ | recipe.env))
        home = self.toolchain.home
        defaults = {
            "MAX_JOBS": jobs,
            "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", jobs),
            # CMake 4 refuses projects that allow a version before 3.5.
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
            "TORCH_CUDA_ARCH_LIST": recipe.arch,
            "CUDAARCHS": ";".join(
                arch.replace(".", "").removesuffix("+PTX") + ("" if "+" in arch else "-real")
                for arch in re.split(r"[; ]+", recipe.arch.strip("; "))
            ),
            "CUDACXX": str(home / "bin" / "nvcc"),
            **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(home)),
        }
        env = os.environ | defaults | recipe.env
        # The venv's path enters compile commands, and the object cache ignores a workspace's path.
        venv = Venv(workspace / "venv", (overlay,) if overlay else (), pythonpath_of(env))
        venv.create()
        env = venv.activated(env)
        # Every nvcc obeys NVCC_APPEND_FLAGS, so this flag also traces the compiles that bypass the
        # compiler wrapper.
        tracer = "" if re.search(r"[\s,]", str(trace)) else f"--time={trace}"
        settings = {
            "target": 0 if self.release else target.arch,
            "archs": sorted(self.toolchain.archs),
            "fast": self._fast_way,
            "launchable": recipe.launchable,
            "unlaunchable": self.fast and self.toolchain.fast_way,
            "project": str(self._project_in(workspace)),
            "mark": str(_mark_header()),
            "jobs": int(jobs),
            "slots": str(cache_dir("slots")),
            "pid": os.getpid(),
            "workspace": str(workspace),
            "records": str(trace.parent),
            "cache": str(cache_dir("objects")),
            "tracer": tracer,
        }

        def joined(name: str, separator: str, *values: object) -> str:
            return separator.join(filter(None, [*map(str, values), env.get(name, "")]))

        # The `bin` of a toolkit from conda also holds the parent's Python, so the venv precedes it.
        programs = workspace / "shims", venv.python.parent, home / "bin"
        relinked_in(workspace).mkdir(exist_ok=True)
        return (
            env
            | install_shims(workspace / "shims", env)
            | relinking_variables(home, relinked_in(workspace), env)
            | {
                "PATH": joined("PATH", os.pathsep, *programs),
                "LIBRARY_PATH": joined("LIBRARY_PATH", os.pathsep, home / "lib" / "stubs"),
                "NVCC_APPEND_FLAGS": joined("NVCC_APPEND_FLAGS", " ", tracer),
                "KERNELGATE_BUILD": json.dumps(settings),
                "KERNELGATE_CACHE": str(cache_dir()),
                _MARK: str(workspace),
                "TMPDIR": str(empty_dir(workspace / "tmp")),
                "TORCH_NO_COMPILER_WRAPPER": "1",
                "CCACHE_DISABLE": "1",
            }
        )


def _with_cached(build: Build, workspace: Path, outputs: set[str]) -> Build:
    done = read_invocations(workspace / "records")
    return replace(
        build, invocations=[replace(i, cached=i.cached or i.output in outputs) for i in done]
    )


def _log_compiles(build: Build, target: str) -> None:
    for each in build.invocations:
        name = build.display(listing(each.sources) or each.output)
        if each.cached:
            _log.debug("%s: %s is taken from the cache", target, name)
        else:
            done = "failed" if each.status else "was compiled" if each.sources else "was linked"
            why = f": {build.display('; '.join(each.log))}" if each.sources and each.log else ""
            _log.info("%s: %s %s in %.2f s%s", target, name, done, each.seconds, why)
    for name in map(build.display, build.unseen):
        _log.info("%s: %s was compiled by an nvcc that bypasses the cache", target, name)


def job_limit(env: Mapping[str, str]) -> int:
    """Returns how many compiles may run at once."""
    given = env.get("MAX_JOBS", "").strip()
    if given.isdecimal() and int(given):
        return min(int(given), _MAX_JOBS)
    return max(1, min(cores(), memory() // _BYTES_A_JOB))


def _mark_header() -> Path:
    folder = cache_dir("stubs") / digest(fast.MARK_HEADER)
    cache.kept_folder(folder, lambda into: (into / "mark.h").write_text(fast.MARK_HEADER))
    return folder / "mark.h"


def _unseen(trace: Path, project: Path) -> list[str]:
    rows = trace.read_text("utf-8", "replace").splitlines() if trace.exists() else []
    names = {row.partition(" , ")[0].strip() for row in rows}
    return sorted(str(project / n) for n in names if n.endswith(".cu") and "CMake" not in n)
