"""Runs a scenario's command to its end."""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernelgate.checks.serving.servers import Attempt, is_crash
from kernelgate.config.scenarios import Scenario
from kernelgate.probes.ipc.messages import Stage
from kernelgate.support.process import describe_exit, started


def run_to_end(
    scenario: Scenario,
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    log: Path,
    on_ready: Callable[[], None],
) -> Attempt:
    """Runs the command, which counts as loading until its output matches `scenario.ready`."""
    deadline = time.monotonic() + scenario.timeout
    stage: Stage = "load"
    status, loaded_at = None, 0
    with started(command, log, env=env, cwd=cwd, grace=5) as running:
        while status is None and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = running.child.wait(0.2)
            is_awaited = stage == "load" and scenario.ready
            if is_awaited and (found := re.search(scenario.ready, running.output())):
                stage, loaded_at = "infer", found.end()
                on_ready()
        output = running.output()
    if status == 0 and re.search(scenario.expect, output):
        return Attempt("done")
    if status == 0:
        return Attempt("infer", f"the output lacks {scenario.expect!r}", about_values=True)
    error = "" if status is None else f"the command {describe_exit(status)}"
    return Attempt(stage, error, status is None, is_crash(status), output[loaded_at:])
