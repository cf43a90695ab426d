"""Starts a probe, and reads its answer. This side runs in kernelgate's own process."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from kernelgate.errors import ProbeError
from kernelgate.probes.ipc.messages import (
    ANSWER_FILE,
    REQUEST_FILE,
    TRACEBACK_FILE,
    AnswerT,
    Probe,
    RequestT,
    decode,
    encode,
)
from kernelgate.support.files import scratch_dir
from kernelgate.support.parallel import sharing_cores
from kernelgate.support.process import run_logged

_START = (
    "import os, sys; sys.path += sys.argv.pop(1).split(os.pathsep); "
    "from kernelgate.probes.ipc.child import start; start(sys.argv.pop(1))"
)


@dataclass(frozen=True)
class Probed(Generic[AnswerT]):
    # The probe's exit status, or None after a timeout.
    status: int | None
    # The answer as the probe last saved it, which may be incomplete.
    answer: AnswerT
    output: str


def run_probe(
    probe: Probe[RequestT, AnswerT],
    request: RequestT,
    env: Mapping[str, str],
    log: Path,
    timeout: float | None,
    say: Callable[[str], None],
    python: Path | None = None,
) -> Probed[AnswerT]:
    """Runs a probe in a child process, and returns its exit status, answer and output.

    The probe runs in the venv that `env` names, or else in `python`, which borrows the packages
    that it lacks from this process. It starts in an empty folder, so that no source tree can stand
    in for the built wheel.
    """
    with scratch_dir() as scratch:
        (scratch / REQUEST_FILE).write_text(encode(request))
        (scratch / ANSWER_FILE).write_text(encode(probe.answer()))

        def read() -> AnswerT:
            answer: AnswerT = decode((scratch / ANSWER_FILE).read_text(), probe.answer)
            return answer

        borrowed = [str(Path(__file__).parents[3]), *(filter(None, sys.path) if python else ())]
        program = python or Path(env["VIRTUAL_ENV"], "bin", "python")
        code, output = run_logged(
            [program, "-P", "-c", _START, os.pathsep.join(borrowed), probe.name],
            log,
            env=sharing_cores(env),
            cwd=scratch,
            timeout=timeout,
            tick=lambda: say(read().stage or "starting"),
        )
        if (scratch / TRACEBACK_FILE).exists():
            raise ProbeError((scratch / TRACEBACK_FILE).read_text())
        return Probed(code, read(), output)
