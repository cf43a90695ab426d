"""The names of CUDA's error codes. `scripts/error_names.py` takes them from NVIDIA's headers."""

import json
from functools import cache
from pathlib import Path

FILE = Path(__file__).parents[1] / "data" / "error_names.json"


@cache
def _names() -> dict[str, dict[str, str]]:
    return dict(json.loads(FILE.read_text()))


def error_name(code: int) -> str:
    """Returns the runtime's name for an error code, or else the driver's.

    An error that both the runtime and the driver have has the same number in both.
    """
    return (
        _names()["runtime"].get(str(int(code))) or driver_error_name(code) or f"CUDA error {code}"
    )


def driver_error_name(code: int) -> str:
    """Returns the driver's name for an error code, or the empty string if it has none."""
    return _names()["driver"].get(str(int(code)), "")
