"""A session's notes of the JIT files whose device code is deferred, and of their libraries."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernelgate.support.files import write_text

# The variable's value is the session's process id and the folder, with a colon between them.
_VARIABLE = "KERNELGATE_DEFERRED"


@dataclass(frozen=True)
class DeferredFiles:
    folder: Path

    def variables(self, is_on: bool) -> dict[str, str]:
        """Returns the variables with which this process lets its children defer, or not."""
        # The folder of a process gets its time when it is first looked at, which must be before any
        # object that depends on it is made.
        os.stat(f"/proc/{os.getpid()}")
        return {_VARIABLE: f"{os.getpid()}:{self.folder}" if is_on else ""}

    @classmethod
    def of_this_session(cls) -> Self | None:
        folder = os.environ.get(_VARIABLE, "").partition(":")[2]
        return cls(Path(folder)) if folder else None

    @staticmethod
    def session() -> int:
        return int(os.environ[_VARIABLE].partition(":")[0])

    def note(self, fingerprint: str, source: str, libraries: list[str]) -> None:
        text = json.dumps([os.path.basename(source), libraries])
        write_text(self.folder / f"{fingerprint}.deferred", text)

    def note_completed(self, fingerprint: str) -> None:
        (self.folder / f"{fingerprint}.completed").touch()

    def finish(self) -> list[str]:
        """Deletes the libraries. Returns the files whose device code has never been compiled."""
        sources = []
        for note in self.folder.glob("*.deferred"):
            source, libraries = json.loads(note.read_text())
            sources += [] if note.with_suffix(".completed").exists() else [source]
            for library in libraries:
                Path(library).unlink(missing_ok=True)
        return sorted(sources)
