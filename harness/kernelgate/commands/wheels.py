"""`run --wheel`: installs wheels that were built elsewhere, and gives each target its own."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kernelgate.binary.package import install_wheel
from kernelgate.builder.project import is_packaged, read_build_system
from kernelgate.builder.sources import list_sources
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.subject.build_files import BuildFiles
from kernelgate.checks.subject.installation import Installation
from kernelgate.commands.plan import Plan
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.report.model import Origin, Report
from kernelgate.support.files import digest, file_digest, scratch_dir


def wheels_by_target(wheels: Iterable[str | Path]) -> dict[Target | None, Path]:
    """Parses the --wheel arguments into a path for each target.

    The key None stands for every target that has no wheel of its own.
    """
    given: dict[Target | None, Path] = {}
    for text in map(str, wheels):
        name, equals, rest = text.partition("=")
        named = equals and "/" not in name and not Path(text).exists()
        target, path = (Target.parse(name), Path(rest)) if named else (None, Path(text))
        if target in given:
            raise InputError(
                f"Two wheels for {target or 'every target'}. Name each one's: --wheel sm90=PATH."
            )
        if not path.expanduser().is_file():
            raise InputError(f"The wheel {path} does not exist. Check the path.")
        given[target] = path.expanduser().resolve()
    return given


def check_wheels(plan: Plan, wheels: dict[Target | None, Path]) -> Report:
    paths = {target: wheels.get(target) or wheels[None] for target in plan.targets}
    # The hash covers all named wheels, so that shards which each check one of them still merge.
    source_hash = digest(sorted({file_digest(path) for path in wheels.values()}))
    with scratch_dir() as scratch:
        contexts = []
        for index, path in enumerate(dict.fromkeys(paths.values())):
            package = install_wheel(path, scratch / str(index))
            targets = [target for target in paths if paths[target] == path]
            bare = Installation(package, plan.environment, targets, plan.out / "logs" / "pip.log")
            files = None if package.binaries else _build_files_of(bare, plan)
            installation = replace(bare, sources=files.sources if files else None)
            if not (files and files.asking_for_cuda(package.files)):
                installation.require_something_to_check(path)
            facts = Facts(installation=installation)
            contexts += [
                Context(
                    each, plan.matrix, plan.environment, plan.out, facts=facts, build_files=files
                )
                for each in targets
            ]
        contexts.sort(key=lambda context: plan.targets.index(context.target))
        name = contexts[0].installed.package.name
        return plan.report(Origin(name, source_hash, mode="wheel"), contexts)


def _build_files_of(installation: Installation, plan: Plan) -> BuildFiles | None:
    """Returns the build files of the matrix's project, if the wheel was built from that project."""
    project, command = plan.matrix.project, plan.matrix.build.command
    if not is_packaged(project):
        return None
    sources = list_sources(project, exclude=[plan.out])
    own = tuple(installation.own_packages)
    endings = tuple(f"/{name}" for name in installation.package.files if name.startswith(own))
    if not any(f"/{name}".endswith(endings) for name in sources.files):
        return None
    return BuildFiles(sources, read_build_system(project, bool(command)), command)
