"""Live progress: a status line on a terminal, and a line now and then in a CI log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console

from kernelgate.checks.framework.runner import Progress
from kernelgate.render.terminal import plain, styled_label
from kernelgate.report.model import Cell

_LOG_EVERY = 15


class LiveProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._status = console.status("starting")
        self._started: dict[tuple[str, str], float] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._status.stop()

    def working(self, target: str, check: str, detail: str) -> None:
        now = time.monotonic()
        seconds = now - self._started.setdefault((target, check), now)
        line = plain(f"{target} {check}: {detail or 'starting'} ({seconds:.0f} s)".strip())
        self._status.update(line)
        if not self._console.is_terminal and now - self._logged > _LOG_EVERY:
            self._logged = now
            self._console.print(line, soft_wrap=True)

    def finished(self, cell: Cell) -> None:
        if cell.seconds >= 2:
            self._logged = time.monotonic()
            name, time_taken = f"{cell.target} {cell.check}: ", f" in {cell.seconds:.0f} s"
            self._console.print(plain(name) + styled_label(cell) + plain(time_taken))
