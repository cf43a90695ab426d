"""Installs a project's requirements into overlays: cached folders that a venv adds."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelgate.binary.package import is_torch
from kernelgate.builder.sources import files_at
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder, stamp
from kernelgate.support.files import cache_dir, digest, scratch_dir
from kernelgate.support.process import last_line, run_logged
from kernelgate.support.text import listing

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overlay:
    # The overlay's folder, or None if nothing was installed.
    folder: Path | None
    # Requirement -> why it could not be installed.
    failed: dict[str, str]


def is_satisfied(requirement: Requirement) -> bool:
    try:
        version = metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    plain = not requirement.url and not requirement.extras
    return plain and requirement.specifier.contains(version, prereleases=True)


class Overlays:
    """The overlays of one run. Failures are remembered too, so that a run asks the index once."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, ...], Overlay] = {}

    def get(self, requirements: Iterable[Requirement], log: Path) -> Overlay:
        """Returns an overlay with the requirements that the environment lacks.

        torch is never installed or replaced, because the environment's torch is the one under test.
        """
        wanted = tuple(
            sorted({str(r) for r in requirements if not is_torch(r) and not is_satisfied(r)})
        )
        if wanted not in self._made:
            self._made[wanted] = _make(wanted, log) if wanted else Overlay(None, {})
        return self._made[wanted]


def _make(wanted: Sequence[str], log: Path) -> Overlay:
    """Installs as much of `wanted` as possible, so that one bad requirement stops no other."""
    folder, problem = _install(wanted, log)
    if folder or len(wanted) == 1:
        return Overlay(folder, {} if folder else {wanted[0]: problem})
    failed = _unresolvable(wanted, log)
    rest = [requirement for requirement in wanted if requirement not in failed]
    folder, problem = _install(rest, log) if rest else (None, "")
    return Overlay(folder, failed if folder else dict.fromkeys(rest, problem) | failed)


def _unresolvable(wanted: Sequence[str], log: Path) -> dict[str, str]:
    failed: dict[str, str] = {}
    for half in (wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :]):
        if problem := _resolve(half, log)[1]:
            failed |= {half[0]: problem} if len(half) == 1 else _unresolvable(half, log)
    return failed


def run_pip(command: str, arguments: Sequence[str | Path], log: Path) -> str:
    """Runs one of pip's commands. Returns pip's error message, or an empty string on success."""
    flags = ["--disable-pip-version-check", "--no-input", "--progress-bar=off"]
    code, output = run_logged([sys.executable, "-m", "pip", command, *flags, *arguments], log)
    errors = re.findall(r"^ERROR: (.*)", output, re.M)
    return "" if code == 0 else errors[0] if errors else last_line(output) or "pip failed"


def _resolve(wanted: Sequence[str], log: Path) -> tuple[list[str], str]:
    """Returns the pinned packages that pip would add to this environment, and any pip error."""
    with scratch_dir() as scratch:
        (scratch / "pin.txt").write_text(f"torch=={metadata.version('torch')}\n")
        plan = ["--dry-run", "--report", scratch / "plan.json", "-c", scratch / "pin.txt"]
        if problem := run_pip("install", [*map(str, plan), *wanted], log):
            return [], problem
        items = json.loads((scratch / "plan.json").read_text())["install"]
    direct = {canonicalize_name(r.name): str(r) for r in map(Requirement, wanted) if r.url}
    pins = []
    for item in items:
        name, source = canonicalize_name(item["metadata"]["name"]), item["download_info"]
        if item.get("is_direct"):
            vcs = source.get("vcs_info")
            url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
            pins.append(direct.get(name, f"{name} @ {url}"))
        else:
            pins.append(f"{name}=={item['metadata']['version']}")
    return pins, ""


def _install(wanted: Sequence[str], log: Path) -> tuple[Path | None, str]:
    def fill(folder: Path) -> None:
        pins, problem = _resolve(wanted, log)
        if pins:
            problem = run_pip("install", ["--no-deps", "--target", folder, *pins], log)
        if problem:
            raise CannotCheckError(problem)

    installed = sorted(p.name for entry in sys.path for p in Path(entry).glob("*.dist-info"))
    local = [(str(file), stamp(str(file))[:2]) for each in wanted for file in _local_files(each)]
    inputs = {
        "a local requirement's files": local,
        "Python": (sys.prefix, sys.version),
        "the installed packages": installed,
    }
    folder, what = cache_dir("overlays") / digest(list(wanted), inputs), listing(wanted)
    try:
        return kept_folder(folder, fill, f"the overlay with {what}", inputs), ""
    except CannotCheckError as error:
        _log.info("%s could not be installed: %s", what, error)
        return None, str(error)


def _local_files(requirement: str) -> list[Path]:
    """Returns the files behind a local requirement, such as `helper @ file:///src/helper`.

    Those files can change while the requirement's text stays the same.
    """
    url = urlsplit(Requirement(requirement).url or "")
    return files_at(Path(unquote(url.path)).resolve()) if url.scheme == "file" else []
