"""Lays out an unpacked wheel as pip would, and disables its paths into the build machine."""

import configparser
import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from kernelgate.binary.elf import Elf

# The path of site-packages, relative to its prefix.
SITE = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"

_OUTSIDE_SITE = re.compile(r"[^/]+\.data/(data|scripts)/(.+)")
# Matches where a distribution or a vendor's installer puts libraries on every machine.
_USUAL = re.compile(r"/(usr/(local/)?)?(lib|cuda)|/opt/(?!.*(build|conda|env|site-packages))")
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
"""


def prefix_of(folder: Path) -> Path:
    """Returns the prefix above a site-packages. Any other folder is its own prefix."""
    return Path(str(folder).removesuffix(SITE))


def data_files(files: Iterable[str]) -> dict[str, str]:
    """Maps the path in the prefix of each file outside site-packages to its wheel path."""
    found = filter(None, map(_OUTSIDE_SITE.fullmatch, files))
    return {("bin/" if match[1] == "scripts" else "") + match[2]: match[0] for match in found}


def link_data(prefix: Path, files: Iterable[str]) -> None:
    for path, name in data_files(files).items():
        link = prefix / path
        if not os.path.lexists(link) and not any(each.is_file() for each in link.parents):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(prefix / SITE / name)


def write_scripts(prefix: Path, files: Iterable[str]) -> None:
    """Writes the wheel's scripts and console entry points into `bin`, to run with this Python."""
    start = _SCRIPT.format(python=shlex.quote(sys.executable)).encode()
    scripts = {}
    for path, name in data_files(files).items():
        text = (prefix / SITE / name).read_bytes() if path.startswith("bin/") else b""
        if text:
            own = text.partition(b"\n")[2] if text.startswith(b"#!python") else None
            scripts[path] = text if own is None else start + own
    for file in (prefix / SITE).glob("*.dist-info/entry_points.txt"):
        for name, module, function in _commands(file):
            # multiprocessing imports the script again in each process that it spawns.
            call = f"if __name__ == '__main__':\n    sys.exit(module.{function}())\n"
            lines = f"import sys, {module} as module\n{call}"
            scripts[f"bin/{name}"] = start + lines.encode()
    for path, text in scripts.items():
        (prefix / path).parent.mkdir(parents=True, exist_ok=True)
        (prefix / path).unlink(missing_ok=True)
        (prefix / path).write_bytes(text)
        (prefix / path).chmod(0o755)


def _commands(file: Path) -> list[tuple[str, str, str]]:
    table = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    table.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        table.read_string(file.read_text("utf-8", "replace"))
    except configparser.Error:
        return []
    named = table["console_scripts"].items() if "console_scripts" in table else ()
    found = ((name, re.match(r"([\w.]+)\s*:\s*([\w.]+)", value)) for name, value in named)
    return [(name, m[1], m[2]) for name, m in found if m and re.fullmatch(r"\w[\w.+-]*", name)]


def is_builders_path(path: str) -> bool:
    """Returns whether a run path or a needed library's path exists only on the build machine."""
    return os.path.isabs(path) and not _USUAL.match(path)


def cut_builders_paths(elf: Elf, file: Path) -> None:
    """Breaks a library's paths into the build machine, so that it loads as it would elsewhere."""
    dynamic, strings = elf.dynamic, elf.find(".dynstr")
    paths = set(filter(is_builders_path, (*dynamic.rpath, *dynamic.runpath, *dynamic.needed)))
    if not paths or strings is None:
        return
    text = elf.contents_of(".dynstr")
    with file.open("r+b") as opened:
        for path in paths - {"/"}:
            for match in re.finditer(rb"(?<![^\0:])%s[\0:]" % re.escape(os.fsencode(path)), text):
                opened.seek(strings.offset + match.start() + 1)
                opened.write(b"?")
