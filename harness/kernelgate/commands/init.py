"""`init`: writes a project's matrix file, noxfile and workflows, without running its code."""

import json
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from kernelgate.builder.project import cuda_switches, read_build_system
from kernelgate.builder.sources import NATIVE_SUFFIXES, Sources, git, list_sources
from kernelgate.config.matrix import FILE_NAME
from kernelgate.errors import InputError

_BASELINE = "kernelgate-baseline.json"
_NO_ACTION = "OWNER/kernelgate@COMMIT"
_NOX_LINES = f'from kernelgate.nox import register\n\nregister(baseline="{_BASELINE}")\n'
# The templates mark variables with << >>, since GitHub's own expressions use Jinja's braces.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    variable_start_string="<<",
    variable_end_string=">>",
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def initialise(project: Path, action: str | None = None) -> Iterator[str]:
    """Writes the files that are not there yet, and says what it did and what comes next."""
    if action and not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+", action):
        raise InputError(f"--action is {action!r}. Write it as {_NO_ACTION}.")
    sources = _look_at(project)
    action, written = action or _own_action(), []
    for file, text in _files(sources, action).items():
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
    if action == _NO_ACTION and ".yml" in written:
        yield f"In the workflows, put the repository that kernelgate came from for {_NO_ACTION}."


def _look_at(project: Path) -> Sources:
    if not project.is_dir():
        raise InputError(f"{project} is no folder. Name the one that holds the project's setup.py.")
    read_build_system(project, has_command=(project / "CMakeLists.txt").is_file())
    sources = list_sources(project.resolve())
    if not sources.ending_in(*NATIVE_SUFFIXES):
        raise InputError(
            f"{project} has no extension: it holds no C++ or CUDA source. "
            "Name the folder whose build makes the extension."
        )
    return sources


def _files(sources: Sources, action: str) -> dict[Path, str]:
    project, root = sources.project, sources.root
    tests = next((name for name in ("tests", "test") if (project / name).is_dir()), "tests")
    matrix = _TEMPLATES.get_template(FILE_NAME).render(switches=cuda_switches(project), tests=tests)
    remote = git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
    has_master = git(root, "rev-parse", "--verify", "--quiet", "refs/heads/master")
    inside = project.relative_to(root)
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
            root / ".github/workflows" / f"kernelgate-{name}": workflow(name, **values)
            for name in ("pr.yml", "nightly.yml")
        },
    }


def workflow(name: str, **values: object) -> str:
    quoted = {k: _scalar(v) if isinstance(v, str) else v for k, v in values.items()}
    return _TEMPLATES.get_template(name).render(quoted)


def _scalar(text: str) -> str:
    """Returns `text` as a YAML scalar, escaped so that GitHub evaluates no expression in it."""
    if text in ("main", "master") or re.fullmatch(r"(?=.*(/|\.toml|\.json))\w[\w./@-]*|\./", text):
        return text
    return json.dumps(text.replace("${{", "${{ '${{' }}"), ensure_ascii=False)


def _own_action() -> str:
    """Returns the GitHub repository and commit that this kernelgate was installed from.

    The result is a placeholder if kernelgate did not come from GitHub.
    """
    try:
        origin = json.loads(
            metadata.distribution("kernelgate").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        return _NO_ACTION
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "dir_info" in origin:
        clone = Path(unquote(urlsplit(url).path))
        url, commit = git(clone, "remote", "get-url", "origin"), git(clone, "rev-parse", "HEAD")
    name = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", url or "")
    return f"{name[1]}@{commit}" if name and commit else _NO_ACTION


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
