"""Finds the first cause in a log, in which workers may have put a prefix before each line."""

import re

from kernelgate.support.text import without_colour

_FRAME = re.compile(r'(.{0,200}?)  File ".*", line \d+')
_TIME = re.compile(r"\d+(?:[-:.,]\d+)+")
_HARMLESS = re.compile(r"\b(WARNING|WARN|INFO|DEBUG)\b|Exception ignored")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(: .*|:?$)")
_FATAL = re.compile(r"(?:error|fatal|what\(\))\s*:.*\S", re.I)
_LONGEST_LINE = 2000


def innermost_error(log: str) -> str:
    """Returns the root cause in a log: the exception of the first traceback that matters.

    A worker's traceback comes before its parent's, and a cause before the exception that wraps it.
    With no traceback, the result is the last line that calls itself an error, or else empty.
    """
    lines = [line[:_LONGEST_LINE] for line in without_colour(log).splitlines()]
    for number, line in enumerate(lines):
        starts = "Traceback (most recent call last)" in line and "Exception Group" not in line
        context = lines[max(number - 1, 0)] if line.startswith("Traceback") else line
        if starts and not _is_harmless(context) and (error := _end_of(lines, number)):
            return error
    return next((line.strip() for line in reversed(lines) if _FATAL.search(line)), "")


def _is_harmless(context: str) -> bool:
    """Returns whether the line that introduces a traceback marks it as harmless.

    An INFO or DEBUG line before a bare traceback, as in an access log, says nothing about that
    traceback.
    """
    is_own = "Traceback" in context or not re.search(r"\b(INFO|DEBUG)\b", context)
    return is_own and bool(_HARMLESS.search(context))


def _end_of(lines: list[str], start: int) -> str:
    """Returns the exception that ends the traceback at line `start`, or an empty text.

    Other workers' lines may be interleaved with the traceback's, and have another prefix.
    """
    own, frames = lines[start].partition("Traceback")[0], lines[start + 1 : start + 50]
    prefixes = [found[1] for found in map(_FRAME.match, frames) if found]
    same = (each for each in prefixes if _TIME.sub("", each) == _TIME.sub("", own))
    prefix = next(same, prefixes[0] if prefixes else own)
    pattern = re.compile(_TIME.pattern.join(map(re.escape, _TIME.split(prefix))))
    texts = (line[found.end() :] for line in lines[start + 1 :] if (found := pattern.match(line)))
    in_frames = False
    for text in texts:
        in_frames |= text.startswith("  File ")
        if in_frames and _EXCEPTION.fullmatch(text) and not re.match(r"[A-Z]+:", text):
            # Python prints a colon only before a message, which may start on a later line.
            if re.fullmatch(r"\S+:\s*", text):
                message = next(filter(None, map(str.strip, texts)), "")
                return f"{text.strip()} {message}".strip()
            return text.strip()
    return ""
