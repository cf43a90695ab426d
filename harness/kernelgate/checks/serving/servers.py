"""Starts an OpenAI-style server on the loopback, waits for it, asks it one thing, and stops it."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.checks.serving.completions import HOST, Client, Endpoint, ask
from kernelgate.config.scenarios import Scenario
from kernelgate.probes.ipc.messages import Stage
from kernelgate.support.process import describe_exit, started


@dataclass(frozen=True)
class Attempt:
    """How far a scenario got under one of its settings."""

    stage: Stage
    error: str = ""
    timed_out: bool = False
    # Whether the process was ended by a signal, or ended without reporting an error.
    crashed: bool = False
    # The part of the log that was written during `stage`.
    output: str = ""
    # Whether the error is about the values that the model produced.
    about_values: bool = False


def is_crash(status: int | None) -> bool:
    """Returns whether a program that failed its scenario ended by a signal, or with no error."""
    return status is not None and not 0 < status <= 128


def serve(
    scenario: Scenario,
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    log: Path,
    on_ready: Callable[[], None],
    use: Callable[[Endpoint], str] | None = None,
) -> Attempt:
    """Starts a scenario's server, asks it for one completion, and stops it.

    Once the server has answered, `use` is called with its endpoint, and returns what went wrong.
    """
    with socket.create_server((HOST, 0)) as spare:
        port = str(spare.getsockname()[1])
    named = any("{port}" in word for word in [*command, *env.values()])
    whole = command if named else [*command, "--port", "{port}"]
    words = [word.replace("{port}", port) for word in whole]
    env = {"PORT": port} | {name: value.replace("{port}", port) for name, value in env.items()}
    client = Client(int(port), time.monotonic() + scenario.timeout)
    with started(words, log, env=env, cwd=cwd, grace=5) as server:
        stage: Stage = "load"
        error, about_values = "", False
        while server.child.poll() is None and client.left > 0 and not client.is_up(scenario.ready):
            time.sleep(0.1)
        if server.child.poll() is None and client.left > 0:
            stage = "infer"
            on_ready()
            server.skip_output()
            error, about_values = ask(client, scenario)
        timed_out = client.left <= 0
        # If `use` is given, it judges the server's answers in place of `ask`.
        if use and client.answered:
            error, about_values, timed_out = use(client.answered), False, False
        if stage == "infer" and not error:
            return Attempt("done")
        # A failing server writes its traceback and exits only after it has answered.
        if stage == "infer":
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.child.wait(1)
        status, output = server.child.poll(), server.output()
    if status is not None:
        error = f"the server {describe_exit(status)}"
    return Attempt(
        stage, error, timed_out and status is None, is_crash(status), output, about_values
    )
