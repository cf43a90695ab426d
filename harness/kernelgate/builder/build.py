"""One target's build, in a workspace of its own."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import read_containers
from kernelgate.binary.package import Binary, parse_requirements
from kernelgate.builder import objects
from kernelgate.builder.launcher import Invocation, read_invocations
from kernelgate.builder.layers import Layers, environment, is_satisfied
from kernelgate.builder.project import BuildSystem
from kernelgate.builder.shims import install_shims
from kernelgate.builder.sources import Sources, remove_products, sync_tree
from kernelgate.builder.toolchain import Toolchain
from kernelgate.errors import CorruptError
from kernelgate.files import cache_dir, digest, empty_dir, write_text
from kernelgate.matrix import Recipe
from kernelgate.process import cores, run_logged
from kernelgate.targets import Target

_BYTES_A_JOB = 3 * 2**30
# A cached object may have been compiled in another workspace, and names that one's files.
_TREE = re.compile(r"[^\s'\"(]*/work/[0-9a-f]{24}/sm\d+/tree/")


@dataclass(frozen=True)
class Build:
    sources: Sources
    tree: Path
    wheel: Path | None
    # None after a timeout.
    status: int | None
    output: str
    invocations: list[Invocation]
    # Files compiled by an nvcc that was called by its own path, past the launcher.
    unseen: list[str]
    # Build requirement -> why it could not be installed.
    not_installed: dict[str, str]

    def display(self, text: str) -> str:
        """`text` with the workspace's paths as the project's author knows them."""
        inside = self.sources.project.relative_to(self.sources.root)
        if inside.parts:
            text = re.sub(_TREE.pattern + re.escape(f"{inside}/"), "", text)
        return _TREE.sub("../" * len(inside.parts), text)

    @cached_property
    def compiled(self) -> list[str]:
        """The project's files that were compiled, or included by one that was."""
        names = [name for each in self.invocations for name in (*each.sources, *each.inputs)]
        shown = {self.display(name) for name in [*names, *self.unseen]}
        return sorted(name for name in shown if not os.path.isabs(name))

    @cached_property
    def outputs(self) -> list[tuple[Invocation, Elf]]:
        """What each compile, and each of nvcc's links, wrote."""
        found = []
        for invocation in self.invocations:
            # nvcc also writes PTX, fatbins and archives.
            with contextlib.suppress(CorruptError):
                if invocation.copy:
                    found.append((invocation, Elf(Path(invocation.copy))))
        return found

    @cached_property
    def _by_fingerprint(self) -> dict[str, Invocation]:
        return {
            container.fingerprint(elf): invocation
            for invocation, elf in reversed(self.outputs)
            if invocation.nvcc
            for container in read_containers(elf)
        }

    def origins_of(self, binary: Binary) -> dict[int, Invocation]:
        """The compile that made each container, by the container's offset in the library."""
        known = self._by_fingerprint
        prints = {c.offset: c.fingerprint(binary.elf) for c in binary.containers}
        return {offset: known[each] for offset, each in prints.items() if each in known}


@dataclass(frozen=True)
class Builder:
    sources: Sources
    system: BuildSystem
    toolchain: Toolchain
    layers: Layers

    def build(
        self,
        target: Target,
        recipe: Recipe,
        workspace: Path,
        log: Path,
        say: Callable[[str], None],
    ) -> Build:
        say("copying the sources")
        tree = self._fresh_tree(workspace, recipe)
        project = tree / self.sources.project.relative_to(self.sources.root)
        records, wheels = empty_dir(workspace / "records"), empty_dir(workspace / "wheels")
        trace = records / "unseen.csv"
        needed = parse_requirements([*self.system.requires, *recipe.requires])
        tools = ["ninja", "cmake"] if self.sources.ending_in("CMakeLists.txt") else ["ninja"]
        not_installed: dict[str, str] = {}

        def attempt(command: Sequence[str], extra: Sequence[str] = ()) -> tuple[int | None, str]:
            say("installing the build's requirements")
            layer = self.layers.get([*needed, *parse_requirements([*tools, *extra])], log)
            not_installed.update((k, v) for k, v in layer.failed.items() if k not in tools)
            env = self._environment(target, recipe, workspace, layer.folder, trace)

            def tick() -> None:
                say(f"{len(list(records.glob('*.o')))} files compiled")

            return run_logged(command, log, env=env, cwd=project, timeout=recipe.timeout, tick=tick)

        before = {file: file.stat().st_mtime_ns for file in tree.rglob("*.whl")}
        command = [word.replace("{out}", str(wheels)) for word in recipe.command]
        command = [word.replace("{project}", str(project)) for word in command]
        if command:  # The shell finds it on the build's PATH, and says so if it is not there.
            status, output = attempt(["/bin/sh", "-c", 'exec "$@"', "command", *command])
        else:
            status, output = attempt(self._hook("wheel", recipe, wheels))
        if status and not command and not any(records.glob("*.json")):
            # Asking costs an import of torch, and the answer is nearly always nothing.
            answer = records / "requires"
            attempt(self._hook("requires", recipe, answer))
            extra = json.loads(answer.read_text()) if answer.exists() else []
            if not all(map(is_satisfied, parse_requirements(extra))):
                status, output = attempt(self._hook("wheel", recipe, wheels), extra)

        new = [file for file in tree.rglob("*.whl") if before.get(file) != file.stat().st_mtime_ns]
        found = list(wheels.glob("*.whl")) or new
        wheel = max(found, key=os.path.getmtime) if found and status == 0 else None
        objects.prune(cache_dir("objects"))
        invocations, unseen = read_invocations(records), _unseen(trace, project)
        return Build(self.sources, tree, wheel, status, output, invocations, unseen, not_installed)

    def _fresh_tree(self, workspace: Path, recipe: Recipe) -> Path:
        """Starts over when the recipe has changed, since generated sources may depend on it."""
        tree, stamp = workspace / "tree", workspace / "recipe"
        key = digest(recipe.arch, recipe.env, recipe.config_settings, self.toolchain.home)
        if not stamp.exists() or stamp.read_text() != key:
            empty_dir(tree)
            write_text(stamp, key)
        sync_tree(self.sources, tree)
        earlier = read_invocations(workspace / "records")
        remove_products(self.sources, tree, [invocation.output for invocation in earlier])
        return tree

    def _hook(self, hook: str, recipe: Recipe, output: Path) -> list[str]:
        request = {
            "hook": hook,
            "backend": self.system.backend,
            "backend_path": self.system.backend_path,
            "settings": recipe.config_settings,
            "output": str(output),
        }
        return [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("backend.py")),
            json.dumps(request),
        ]

    def _environment(
        self, target: Target, recipe: Recipe, workspace: Path, layer: Path | None, trace: Path
    ) -> dict[str, str]:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        jobs = os.environ.get("MAX_JOBS") or str(max(1, min(cores(), memory // _BYTES_A_JOB)))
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
        env = environment([layer], defaults | recipe.env)
        # Any nvcc obeys this variable, so it also shows the compiles that go past the launcher.
        tracer = "" if re.search(r"[\s,]", str(trace)) else f"--time={trace}"
        settings = {
            "target": target.arch,
            "workspace": str(workspace),
            "records": str(trace.parent),
            "cache": str(cache_dir("objects")),
            "tracer": tracer,
        }

        def joined(name: str, separator: str, *values: object) -> str:
            return separator.join(filter(None, [*map(str, values), env.get(name, "")]))

        return (
            env
            | install_shims(workspace / "shims", env)
            | {
                "PATH": joined("PATH", os.pathsep, workspace / "shims", home / "bin"),
                "LIBRARY_PATH": joined("LIBRARY_PATH", os.pathsep, home / "lib" / "stubs"),
                "NVCC_APPEND_FLAGS": joined("NVCC_APPEND_FLAGS", " ", tracer),
                "KERNELGATE_BUILD": json.dumps(settings),
                "TMPDIR": str(empty_dir(workspace / "tmp")),
                "TORCH_NO_COMPILER_WRAPPER": "1",
                "CCACHE_DISABLE": "1",
            }
        )


def _unseen(trace: Path, project: Path) -> list[str]:
    rows = trace.read_text("utf-8", "replace").splitlines() if trace.exists() else []
    names = {row.partition(" , ")[0].strip() for row in rows}
    return sorted(str(project / n) for n in names if n.endswith(".cu") and "CMake" not in n)
