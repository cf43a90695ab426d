"""The folder that a report is written into."""

from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.files import make_dir, write_text
from kernelgate.render.junit import to_junit
from kernelgate.render.markdown import to_markdown
from kernelgate.results import Report
from kernelgate.store import to_json

_REMEDY = "Name a writable folder with --out."


def prepare_output(out: str | Path) -> Path:
    return make_dir(Path(out).expanduser().resolve() / "logs", _REMEDY).parent


def write_report(report: Report, folder: Path) -> None:
    try:
        write_text(folder / "report.json", to_json(report))
        write_text(folder / "report.md", to_markdown(report))
        write_text(folder / "junit.xml", to_junit(report))
    except OSError as error:
        raise InputError(f"Cannot write into {folder}: {error.strerror}. {_REMEDY}") from None
