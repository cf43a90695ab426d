"""Reads the options that turn CUDA on from Meson's file of options."""

import re
from pathlib import Path

from kernelgate.builder.switches.names import turns_on

_OPTION = re.compile(r"^\s*option\s*\(\s*'([\w-]+)'((?:'[^']*'|[^')])*)\)", re.M)


def cuda_options(folder: Path) -> dict[str, str]:
    """Maps each option that must be set for a CUDA build to the value that it needs."""
    files = [folder / name for name in ("meson.options", "meson_options.txt")]
    text = "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    wanted = {}
    for name, rest in _OPTION.findall(text):
        fields = dict(re.findall(r"(\w+)\s*:\s*(\[[^]]*\]|'[^']*'|\w+)", rest))
        kind = fields.get("type", "").strip("'")
        if offered := re.search(r"'(cuda)'", fields.get("choices", ""), re.I):
            value = offered[1]
        elif kind in ("boolean", "feature") and turns_on(name):
            value = "true" if kind == "boolean" else "enabled"
        else:
            continue
        if value not in fields.get("value", "true" if kind == "boolean" else ""):
            wanted[name] = value
    return wanted
