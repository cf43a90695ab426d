"""Prepares the output folder, and writes the report's files into it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgate.binary.names import demangle_all
from kernelgate.errors import InputError
from kernelgate.render.coverage import to_lcov
from kernelgate.render.html import template, to_html
from kernelgate.render.junit import to_junit
from kernelgate.render.logs import excerpts
from kernelgate.render.markdown import to_markdown
from kernelgate.report.model import Report
from kernelgate.report.storage import to_json
from kernelgate.support import disk
from kernelgate.support.files import make_dir, write_text

_REMEDY = "Name a writable folder with --out."


def prepare_output(out: str | Path) -> Path:
    return make_dir(Path(out).expanduser().resolve() / "logs", _REMEDY).parent


def remove_report(folder: Path, baseline: Path | None = None) -> None:
    """Removes an earlier run's report, so that a killed run does not leave it looking current."""
    old = folder / "report.json"
    try:
        if baseline and baseline.resolve() in (folder, old) and old.exists():
            old.replace(folder / "previous.json")
        for name in ("report.json", "report.md", "report.html", "junit.xml"):
            (folder / name).unlink(missing_ok=True)
        _remove_lcov(folder / "coverage")
    except OSError as error:
        raise InputError(f"Cannot write into {folder}: {error.strerror}. {_REMEDY}") from None


def write_report(report: Report, folder: Path) -> None:
    kernels = (kernel.name for library in report.libraries for kernel in library.kernels or ())
    try:
        # report.html needs every name demangled. The demangler is another process, so it can work
        # while the other files are written.
        with ThreadPoolExecutor(1) as background:
            names = background.submit(demangle_all, kernels)
            write_text(folder / "report.json", to_json(report))
            write_text(folder / "report.md", to_markdown(report))
            write_text(folder / "junit.xml", to_junit(report))
            _write_lcov(report, folder / "coverage")
            template()
            names.result()
        write_text(folder / "report.html", to_html(report, excerpts(report, folder)))
    except OSError as error:
        if disk.is_full(error):
            raise
        raise InputError(f"Cannot write into {folder}: {error.strerror}. {_REMEDY}") from None


def _remove_lcov(folder: Path) -> None:
    for old in folder.glob("sm*.lcov"):
        old.unlink(missing_ok=True)


def _write_lcov(report: Report, folder: Path) -> None:
    _remove_lcov(folder)
    for target, text in to_lcov(report).items():
        # A stored report may give a target any name, and the name becomes part of a path.
        if target.isalnum():
            write_text(make_dir(folder, _REMEDY) / f"{target}.lcov", text)
