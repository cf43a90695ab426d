"""Reports how far a build has got, and estimates how long it will still take."""

import os
import re
import time
from collections import deque
from pathlib import Path

from kernelgate.support import activity
from kernelgate.support.text import count

# Matches ninja's step counter, or Make's percentage.
_STEP = re.compile(rb"^\[(?:(\d+)/(\d+)| *(\d+)%)\] ", re.M)
_TAIL_BYTES, _RECENT_STEPS, _FEWEST_STEPS = 2**16, 40, 3


class Steps:
    def __init__(self, log: Path, records: Path) -> None:
        self._log, self._records = log, records
        self._start = log.stat().st_size if log.exists() else 0
        # Each step count, with the time when it was first seen. Only the latest are kept, because
        # cache hits finish fast and would distort the estimate.
        self._seen: deque[tuple[int, float]] = deque(maxlen=_RECENT_STEPS)

    def __str__(self) -> str:
        parts = [self._position(), *activity.activities(self._records)]
        return "; ".join(filter(None, parts)) or "configuring"

    def _position(self) -> str:
        with self._log.open("rb") as file:
            file.seek(max(self._start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            steps = _STEP.findall(file.read())
        if not steps:
            compiled = len(list(self._records.glob("*.o")))
            return f"{count(compiled, 'file')} compiled" if compiled else ""
        step, total, percent = steps[-1]
        where = f"{int(percent)}%" if percent else f"step {int(step)} of {int(total)}"
        return where + self._estimate(int(percent or step), int(total or 100), time.monotonic())

    def _estimate(self, done: int, total: int, now: float) -> str:
        # setuptools starts ninja anew for each extension.
        if self._seen and done < self._seen[-1][0]:
            self._seen.clear()
        if not self._seen or done > self._seen[-1][0]:
            self._seen.append((done, now))
        first, since = self._seen[0]
        if len(self._seen) < _FEWEST_STEPS or done >= total:
            return ""
        left = (total - done) * (now - since) / (done - first)
        return f", about {round(left / 60)} min left" if left >= 60 else ", under a minute left"
