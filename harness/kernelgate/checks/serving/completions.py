"""Asks an OpenAI-style server on the loopback for one completion."""

import json
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kernelgate.config.scenarios import Scenario

HOST = "127.0.0.1"
_COMPLETIONS, _CHAT = "/v1/completions", "/v1/chat/completions"
_PROMPT = "The capital of France is"
_MAX_BYTES = 2**22


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    is_chat: bool


class Client:
    """An HTTP client for a server on the loopback. It uses no proxy, and follows no redirect."""

    def __init__(self, port: int, deadline: float) -> None:
        self.port, self._deadline = port, deadline
        self.answered: Endpoint | None = None

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def send(self, path: str, body: object = None, patience: float = 5) -> tuple[int, str]:
        """Sends a request, and returns the status and text. Raises OSError if no answer comes."""
        import httpx  # Imported late: it takes 0.1 s, and an audit does not need it.

        timeout = max(0.1, self.left if body else min(patience, self.left))
        try:
            with httpx.stream(
                "POST" if body else "GET",
                f"http://{HOST}:{self.port}{path}",
                content=json.dumps(body, default=str) if body else None,
                headers={"Content-Type": "application/json", "Accept-Encoding": "identity"},
                timeout=timeout,
                trust_env=False,
                # There is no TLS here, and loading the certificates takes longer than a request.
                verify=False,
            ) as response:
                return response.status_code, self._read(response.iter_raw())
        except httpx.HTTPError as error:
            raise OSError(type(error).__name__) from None

    def _read(self, chunks: Iterable[bytes]) -> str:
        text = b""
        for chunk in chunks:
            text += chunk
            if self.left <= 0:
                raise TimeoutError("TimeoutError")
            if len(text) >= _MAX_BYTES:
                break
        return text.decode(errors="replace")

    def is_up(self, path: str) -> bool:
        try:
            return self.send(path, patience=30)[0] == 200
        except OSError:
            return False

    def model(self) -> dict[str, str]:
        try:
            return {"model": json.loads(self.send("/v1/models")[1])["data"][0]["id"]}
        except (OSError, ValueError, LookupError, TypeError):
            return {}


def _paths(scenario: Scenario) -> list[str]:
    """Returns the URL paths to try for a completion, in order."""
    if scenario.endpoint:
        return [scenario.endpoint]
    if "messages" in scenario.request:
        return [_CHAT]
    return [_COMPLETIONS] if "prompt" in scenario.request else [_COMPLETIONS, _CHAT]


def ask(client: Client, scenario: Scenario) -> tuple[str, bool]:
    """Asks the server for one completion, and checks the answer.

    Returns what is wrong (or an empty text), and whether only the generated text is at fault.
    """
    given = scenario.request
    body = {"max_tokens": 8, "temperature": 0, "stream": False} | (
        {} if "model" in given else client.model()
    )
    for path in _paths(scenario):
        chat = {"messages": [{"role": "user", "content": _PROMPT}]}
        try:
            status, text = client.send(
                path, body | (chat if "chat" in path else {"prompt": _PROMPT}) | given
            )
        except OSError as error:
            return f"the connection broke in mid-request ({error})", False
        if status not in (404, 405, 501):
            break
    if status != 200:
        return f"{path} answered with status {status}: {text[:300]}", False
    said = _generated(text)
    if said is None:
        return f"{path} gave no completion: {text[:300]}", False
    model = str((body | given).get("model", ""))
    client.answered = Endpoint(f"http://{HOST}:{client.port}{path}", model, "chat" in path)
    if not said or not re.search(scenario.expect, said):
        lack = f", which lacks {scenario.expect!r}" if said else ""
        return f"the answer is {said[:200]!r}{lack}", True
    return "", False


def _generated(text: str) -> str | None:
    """Returns the generated text in a response body, or None if the body is no completion.

    It also reads streamed events, since some servers stream although they were asked not to.
    """
    events = [each for each in re.findall(r"^data: *(.*\S)", text, re.M) if each != "[DONE]"]
    try:
        choices: list[Any] = [c for each in events or [text] for c in json.loads(each)["choices"]]
        parts = [c.get("message") or c.get("delta") or c for c in choices]
        keys = ("text", "content", "reasoning_content", "reasoning")
        return "".join(part.get(key) or "" for part in parts for key in keys) if choices else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
