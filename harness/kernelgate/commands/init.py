"""`init`: writes a project's matrix file, noxfile and workflows, without running its code."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from packaging.requirements import Requirement

from kernelgate.builder.hub import description
from kernelgate.builder.project import (
    cmake_next_step,
    cuda_switches,
    is_hub_kernel,
    is_packaged,
)
from kernelgate.builder.sources import Sources, git, list_sources
from kernelgate.builder.switches.settings import as_lines
from kernelgate.ci.origin import NO_ACTION, choose_action, requirement_of
from kernelgate.commands.survey.declared import RUNTIME, declared_groups
from kernelgate.commands.survey.needs import Needs, find_needs
from kernelgate.commands.survey.settings import read_settings
from kernelgate.commands.survey.suite import Suite, find_suite
from kernelgate.config.build_files import has_build_files
from kernelgate.config.matrix import FILE_NAME
from kernelgate.config.toml import toml_value
from kernelgate.errors import InputError
from kernelgate.support.text import listing

_BASELINE = "kernelgate-baseline.json"
_NOX_LINES = f'from kernelgate.nox import register\n\nregister(baseline="{_BASELINE}")\n'
# Each CI's files, by their templates.
_PIPELINES = {
    "github": {name: f".github/workflows/kernelgate-{name}" for name in ("pr.yml", "nightly.yml")},
    "buildkite": {"buildkite.yml": ".buildkite/kernelgate.yml"},
    "gitlab": {"gitlab.yml": ".gitlab/kernelgate.yml"},
}
# A repository that has this file or folder uses that CI.
_SIGNS = {"buildkite": ".buildkite", "gitlab": ".gitlab-ci.yml"}
_NEXT_STEPS = {
    "buildkite": "In Buildkite, run: buildkite-agent pipeline upload .buildkite/kernelgate.yml",
    "gitlab": "In .gitlab-ci.yml, add: include: .gitlab/kernelgate.yml",
}
# The templates mark variables with << >>, since GitHub's own expressions use Jinja's braces.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    variable_start_string="<<",
    variable_end_string=">>",
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["toml"] = toml_value


@dataclass(frozen=True)
class _Tests:
    suite: Suite
    needs: Needs

    @property
    def command(self) -> list[str]:
        paths = (str("{project}" / path) for path in self.suite.paths)
        # A file that cannot be imported is reported, and must not keep the others from running.
        options = ["-q", "--continue-on-collection-errors", *self.suite.options]
        return ["python", "-m", "pytest", *options, *paths]

    def remarks(self) -> Iterator[str]:
        """Says what the project's maintainer may have to add to `[launch]`."""
        if names := self.needs.undeclared:
            yield (
                f"The tests import {listing(names)}, which the project does not declare. "
                "Add what provides them to `requires`."
            )
        if folders := [toml_value(str(folder)) for folder in self.suite.left_out]:
            yield f"The command leaves out the tests in {listing(folders, 3)}."


def initialise(
    project: Path, action: str | None = None, services: Sequence[str] = ()
) -> Iterator[str]:
    """Writes the files that are not there yet, and says what it did and what comes next.

    `services` are the CIs to write for. By default they are GitHub, and any that is in use.
    """
    action, sources = choose_action(action), _look_at(project)
    written, tests = [], _find_tests(sources)
    services = services or [
        "github",
        *(s for s, sign in _SIGNS.items() if (sources.root / sign).exists()),
    ]
    for file, text in _files(sources, tests, action, services).items():
        shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        if _create(file, text):
            written.append(file.suffix)
            yield f"wrote {shown}"
        elif file.name == "noxfile.py" and not (
            file.is_file() and b"kernelgate" in file.read_bytes()
        ):
            yield f"kept  {shown}. To get the sessions, add these lines to it:"
            yield from (f"    {line}".rstrip() for line in _NOX_LINES.splitlines())
        else:
            yield f"kept  {shown}"
    if (project / "CMakeLists.txt").is_file() and not is_packaged(project):
        yield f"{project} has no pyproject.toml or setup.py. {cmake_next_step(project)}"
    elif ".toml" in written and tests:
        yield f"[launch] runs the tests in {listing(list(map(str, tests.suite.paths)))}."
        yield from tests.remarks()
    elif ".toml" in written:
        yield f"Found no tests, so no kernel will run. In {FILE_NAME}, name what calls the kernels:"
        yield "    [launch]"
        yield '    command = ["python", "{project}/your_script.py"]'
    if ".yml" in written:
        yield from (_NEXT_STEPS[each] for each in services if each in _NEXT_STEPS)
    if action == NO_ACTION and ".yml" in written:
        yield f"In the workflows, put the repository that kernelgate came from for {NO_ACTION}."


def _look_at(project: Path) -> Sources:
    if not project.is_dir():
        raise InputError(f"{project} is no folder. Name the one that holds the project's setup.py.")
    sources = list_sources(project.resolve())
    if not has_build_files(project) and not sources.ending_in(".py"):
        raise InputError(
            f"{project} has no pyproject.toml or setup.py, and no Python file. Name the project's "
            "folder. One .cu file needs no setting up: give it to `kernelgate run`."
        )
    return sources


def _find_tests(sources: Sources) -> _Tests | None:
    project = sources.project
    settings, groups = read_settings(project), declared_groups(project)
    if is_hub_kernel(project):
        runtime = description.read(project).requirements
        # A Hub kernel cannot declare what its tests need, and kernel-builder gives them these.
        groups += [(RUNTIME, list(map(Requirement, runtime))), ("test", [Requirement("kernels")])]
    suite = find_suite(sources, settings)
    return _Tests(suite, find_needs(suite, settings, groups)) if suite else None


def _files(
    sources: Sources, tests: _Tests | None, action: str, services: Sequence[str]
) -> dict[Path, str]:
    project, root = sources.project, sources.root
    switches = [each for each in cuda_switches(project) if not each.is_automatic]
    matrix = _TEMPLATES.get_template(FILE_NAME).render(
        build=as_lines(switches, {}, {}), tests=tests
    )
    remote = git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
    has_master = git(root, "rev-parse", "--verify", "--quiet", "refs/heads/master")
    inside, is_built = project.relative_to(root), has_build_files(project)
    values = {
        "action": action,
        "matrix": str(inside / FILE_NAME),
        "baseline": str(inside / _BASELINE),
        "branch": remote.removeprefix("origin/") or ("master" if has_master else "main"),
        "submodules": (root / ".gitmodules").is_file(),
    }
    return {
        project / FILE_NAME: matrix,
        project / "noxfile.py": _NOX_LINES,
        **{
            root / file: workflow(name, is_built, **values)
            for service in services
            for name, file in _PIPELINES[service].items()
        },
    }


def workflow(name: str, is_built: bool = True, **values: object) -> str:
    if name not in _PIPELINES["github"]:
        # These files hold the values in shell commands. Buildkite expands a lone `$` itself.
        words = {k: shlex.quote(str(v)) for k, v in values.items()}
        words["source"] = shlex.quote(requirement_of(str(values["action"])))
        dollar = "$$" if name == "buildkite.yml" else "$"
        texts = {k: v.replace("$", dollar).replace("\n", " ") for k, v in words.items()}
        return _TEMPLATES.get_template(name).render(
            texts, is_built=is_built, submodules=values["submodules"]
        )
    quoted = {k: _scalar(v) if isinstance(v, str) else v for k, v in values.items()}
    return _TEMPLATES.get_template(name).render(quoted, is_built=is_built)


def _scalar(text: str) -> str:
    """Returns `text` as a YAML scalar, escaped so that GitHub evaluates no expression in it."""
    if text in ("main", "master") or re.fullmatch(r"(?=.*(/|\.toml|\.json))\w[\w./@-]*|\./", text):
        return text
    return json.dumps(text.replace("${{", "${{ '${{' }}"), ensure_ascii=False)


def _create(file: Path, text: str) -> bool:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.exists() or file.is_symlink():
            return False
        with file.open("x", encoding="utf-8", errors="replace") as new:
            new.write(text)
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror}. Fix that, and run init again."
        ) from None
    return True
