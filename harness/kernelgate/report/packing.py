"""Keeps a report small when a wheel has a hundred thousand kernels.

The report's long lists are then moved, compressed, under the key `packed`.
"""

import base64
import io
import json
import logging
from collections.abc import Iterator
from typing import Any

import zstandard

_log = logging.getLogger(__name__)
KEY = "packed"
# A report whose kernels and items are longer than this, in bytes, is packed.
LARGEST_PLAIN = 15 * 10**6
_SHOWN_ITEMS, _LARGEST_UNPACKED = 20, 2**32
# Names repeat far apart, in each target's findings and again in the libraries, so the compressor
# needs a long window.
_SETTINGS = zstandard.ZstdCompressionParameters.from_level(3, window_log=27, enable_ldm=True)


def _places(data: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each list that grows with the number of kernels, as its parent dict and its key."""
    for library in data.get("libraries") or ():
        yield library, "kernels"
    for cell in data["cells"]:
        yield from ((finding, "items") for finding in cell.get("findings") or ())
    for change in (data.get("comparison") or {}).get("changes") or ():
        yield from ((change, "lost"), (change, "gained"))


def pack(data: dict[str, Any]) -> None:
    """Moves the long lists of `data` into one compressed value.

    The first few names of each list also stay in place, except in the lists of kernels.
    """
    packed = io.BytesIO()
    writer = zstandard.ZstdCompressor(compression_params=_SETTINGS).stream_writer(
        packed, closefd=False
    )
    with writer:
        for holder, key in _places(data):
            writer.write(json.dumps(holder[key], separators=(",", ":")).encode() + b"\n")
            holder[key] = None if key == "kernels" else holder[key][:_SHOWN_ITEMS]
    data[KEY] = base64.b64encode(packed.getvalue()).decode()


def unpack(data: dict[str, Any]) -> None:
    """Puts the packed lists of `data` back in their places.

    Raises ValueError if the lists are damaged, or belong to another report.
    """
    if KEY not in data:
        return
    try:
        stream = zstandard.ZstdDecompressor().stream_reader(base64.b64decode(data.pop(KEY)))
        lines, room = io.BufferedReader(stream), _LARGEST_UNPACKED
        for holder, key in _places(data):
            room -= len(line := lines.readline(room))
            holder[key] = json.loads(line)
        if lines.read(1):
            raise ValueError
    except (zstandard.ZstdError, ValueError, TypeError, LookupError, AttributeError):
        _log.debug("The packed lists could not be read.", exc_info=True)
        raise ValueError(f"its `{KEY}` lists cannot be read, or do not fit the rest") from None
