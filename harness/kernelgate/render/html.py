"""report.html: one file that needs no network. Its template, style and script are in `page/`."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

import jinja2
from isal import igzip

from kernelgate.binary.names import demangle_all, shorten
from kernelgate.checks import CHECKS
from kernelgate.cuda.targets import products
from kernelgate.render import accuracy, coverage, kernels, tables, text
from kernelgate.render.logs import Excerpt
from kernelgate.render.sentences import sentences
from kernelgate.report import evidence
from kernelgate.report.model import STANDINGS, Cell, Placement, Report
from kernelgate.report.storage import compact_json

_PAGE = Path(__file__).with_name("page")
_MARKS = {"pass": "✓", "fail": "✕", "error": "?", "blocked": "⊘", "skipped": "\N{EN DASH}"}


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.filters |= {"anchor": _anchor, "link": _link, "class": _class, "shorten": shorten}
    # The included templates are compiled now too, while the caller may be waiting for other work.
    pages = {file.name: environment.get_template(file.name) for file in _PAGE.glob("*.html")}
    return pages["report.html"]


def to_html(report: Report, logs: Mapping[str, Excerpt]) -> str:
    """Returns the text of report.html. `logs` has the excerpt of each cell's log, by its path."""
    style, script = ((_PAGE / name).read_text("utf-8") for name in ("page.css", "page.js"))
    return template().render(
        report=report,
        logs=logs,
        style=style,
        script=script,
        # This Content Security Policy stops the browser from running or fetching anything, should a
        # name ever get past the escaping.
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        sentences=sentences,
        text=text,
        evidence=evidence,
        tables=tables,
        coverage=coverage,
        kernels=kernels,
        accuracy=accuracy,
        packed=_packed,
        marks=_MARKS,
        states=STANDINGS,
        products=products,
        blocker=partial(_blocker, report),
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _anchor(cell: Cell) -> str:
    return quote(f"{cell.environment}/{cell.target}/{cell.check}", errors="replace")


def _link(path: str) -> str:
    """Returns a relative URL for `path`, so that no path can link to another site."""
    return f"./{quote(path, errors='replace')}"


def _blocker(report: Report, cell: Cell) -> Cell | None:
    """Returns the cell whose failure or error has blocked `cell`, if any."""
    needs = CHECKS[cell.check].needs if cell.status == "blocked" and cell.check in CHECKS else ()
    column = (each for each in report.cells if text.column(each) == text.column(cell))
    return next((c for c in column if c.check in needs and c.status in ("fail", "error")), None)


def _packed(report: Report) -> tuple[str, str]:
    """Returns two compressed texts for the page's search: the kernels, and their mangled names."""
    # Placements are looked up by identity first (`known`), which is quicker, and then by value.
    places: dict[Placement | None, int] = {None: 0}
    known: dict[int, int] = {}
    targets, rows = report.targets, dict[tuple[str, str], list[object]]()
    for library in report.libraries:
        columns = [(t, at) for at, t in enumerate(targets, 3) if t in library.targets]
        own = library.kernels or ()
        for kernel, readable in zip(own, demangle_all(k.name for k in own), strict=True):
            new = [readable, library.path, kernel.source, *[0] * len(targets)]
            row = rows.setdefault((library.path, kernel.name), new)
            for target, at in columns:
                if id(placement := kernel.on.get(target)) not in known:
                    known[id(placement)] = places.setdefault(placement, len(places))
                row[at] = known[id(placement)]
    described = [
        [_class(p.standing) if p else "unbuilt", kernels.describe_placement(p), bool(p and p.runs)]
        for p in places
    ]
    data = {"targets": targets, "places": described, "kernels": list(rows.values())}
    return _compressed(data), _compressed([name for _, name in rows])


def _compressed(data: object) -> str:
    """Returns `data` as JSON, gzipped and in base64.

    vLLM's kernel names are 7 MB as text, and a twentieth of that when compressed.
    """
    return base64.b64encode(igzip.compress(compact_json(data).encode(), 1, mtime=0)).decode()


def _class(standing: str) -> str:
    return standing.replace(" ", "-")
