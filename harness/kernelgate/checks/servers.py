"""Starts an OpenAI-style server on the loopback, waits for it, asks it one thing, and stops it."""

import contextlib
import http.client
import json
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgate.process import describe_exit, started
from kernelgate.settings import Scenario

_HOST = "127.0.0.1"
_COMPLETIONS, _CHAT = "/v1/completions", "/v1/chat/completions"
_PROMPT = "The capital of France is"
_MOST_BYTES = 2**22
_BROKEN = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Attempt:
    """How far one setting got."""

    # "load", "infer", or "done".
    stage: str
    error: str = ""
    timed_out: bool = False
    # It ended by a signal, or with nothing to say.
    crashed: bool = False
    # The log of that stage.
    output: str = ""
    # The error is about the values that came out.
    about_values: bool = False


def serve(
    scenario: Scenario,
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    log: Path,
    on_ready: Callable[[], None],
    use: Callable[["Endpoint"], str] | None = None,
) -> Attempt:
    """Once it has answered, `use` has the server, and returns what went wrong."""
    with socket.create_server((_HOST, 0)) as spare:
        port = str(spare.getsockname()[1])
    named = any("{port}" in word for word in [*command, *env.values()])
    words = [
        word.replace("{port}", port) for word in [*command, *["--port", "{port}"] * (not named)]
    ]
    env = {"PORT": port} | {name: value.replace("{port}", port) for name, value in env.items()}
    client = _Client(int(port), time.monotonic() + scenario.timeout)
    with started(words, log, env=env, cwd=cwd, grace=5) as server:
        stage, error, about_values = "load", "", False
        while server.child.poll() is None and client.left > 0 and not client.is_up(scenario.ready):
            time.sleep(0.1)
        if server.child.poll() is None and client.left > 0:
            stage = "infer"
            on_ready()
            server.skip_output()
            error, about_values = _ask(client, scenario)
        timed_out = client.left <= 0
        # Whoever uses it judges its answers.
        if use and client.answered:
            error, about_values, timed_out = use(client.answered), False, False
        if stage == "infer" and not error:
            return Attempt("done")
        # Its traceback follows the answer, and so does its exit.
        for _ in range(10 * (stage == "infer")):
            time.sleep(0.1 * (server.child.poll() is None))
        status, output = server.child.poll(), server.output()
    if status is not None:
        error = f"the server {describe_exit(status)}"
    crashed = status is not None and (status <= 0 or status > 128)
    return Attempt(stage, error, timed_out and status is None, crashed, output, about_values)


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    is_chat: bool


class _Client:
    """It goes through no proxy, and follows no redirect."""

    def __init__(self, port: int, deadline: float) -> None:
        self.port, self._deadline = port, deadline
        self.answered: Endpoint | None = None

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def send(self, path: str, body: object = None, patience: float = 5) -> tuple[int, str]:
        timeout = max(0.1, self.left if body else min(patience, self.left))
        with contextlib.closing(http.client.HTTPConnection(_HOST, self.port, timeout)) as link:
            data, headers = json.dumps(body, default=str), {"Content-Type": "application/json"}
            link.request("POST", path, data, headers) if body else link.request("GET", path)
            response, text = link.getresponse(), b""
            while len(text) < _MOST_BYTES and (chunk := response.read1(65536)):
                text += chunk
                if self.left <= 0:
                    raise TimeoutError
            return response.status, text.decode(errors="replace")

    def is_up(self, path: str) -> bool:
        try:
            return self.send(path, patience=30)[0] == 200
        except _BROKEN:
            return False

    def model(self) -> dict[str, str]:
        try:
            return {"model": json.loads(self.send("/v1/models")[1])["data"][0]["id"]}
        except (*_BROKEN, ValueError, LookupError, TypeError):
            return {}


def _ask(client: _Client, scenario: Scenario) -> tuple[str, bool]:
    """What is wrong with its answer, and whether that is a matter of the text alone."""
    given = scenario.request
    usual = (
        [_CHAT]
        if "messages" in given
        else [_COMPLETIONS]
        if "prompt" in given
        else [_COMPLETIONS, _CHAT]
    )
    body = {"max_tokens": 8, "temperature": 0, "stream": False} | (
        {} if "model" in given else client.model()
    )
    for path in [scenario.endpoint] if scenario.endpoint else usual:
        chat = {"messages": [{"role": "user", "content": _PROMPT}]}
        try:
            status, text = client.send(
                path, body | (chat if "chat" in path else {"prompt": _PROMPT}) | given
            )
        except _BROKEN as error:
            return f"the connection broke in mid-request ({type(error).__name__})", False
        if status not in (404, 405, 501):
            break
    if status != 200:
        return f"{path} answered with status {status}: {text[:300]}", False
    said = _generated(text)
    if said is None:
        return f"{path} gave no completion: {text[:300]}", False
    model = str((body | given).get("model", ""))
    client.answered = Endpoint(f"http://{_HOST}:{client.port}{path}", model, "chat" in path)
    if not said or not re.search(scenario.expect, said):
        return f"the answer is {said[:200]!r}" + f", which lacks {scenario.expect!r}" * bool(
            said
        ), True
    return "", False


def _generated(text: str) -> str | None:
    """None if it is no completion. Some servers stream although they were asked not to."""
    events = [each for each in re.findall(r"^data: *(.*\S)", text, re.M) if each != "[DONE]"]
    try:
        choices: list[Any] = [c for each in events or [text] for c in json.loads(each)["choices"]]
        parts = [c.get("message") or c.get("delta") or c for c in choices]
        keys = ("text", "content", "reasoning_content", "reasoning")
        return "".join(part.get(key) or "" for part in parts for key in keys) if choices else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
