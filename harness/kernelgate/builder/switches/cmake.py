"""Reads the options that turn CUDA on from a CMakeLists.txt, and from the files that it adds.

Conditions are not evaluated, so every branch counts. Variables are expanded as far as plain `set`
commands define them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.builder.switches.names import turns_on

_TOKEN = re.compile(
    r'#\[(?P<level>=*)\[.*?\](?P=level)\]|#[^\n]*|"(?P<quoted>(?:\\.|[^"\\])*)"'
    r'|\[(?P<depth>=*)\[(?P<bracketed>.*?)\](?P=depth)\]|(?P<bare>[()]|(?:\\.|[^\s()#"\\])+)',
    re.S,
)
_NAME = re.compile(r"[\w-]+", re.A)
_TRUE = ("ON", "TRUE", "YES", "Y", "1")


@dataclass
class _Option:
    default: str
    help: str
    is_boolean: bool
    # How many `add_subdirectory` commands lead to the option's file.
    depth: int


@dataclass
class _Reader:
    options: dict[str, _Option] = field(default_factory=dict)
    # The values that each variable is offered, or is compared with.
    choices: dict[str, list[str]] = field(default_factory=dict)
    seen: set[Path] = field(default_factory=set)

    def read_folder(self, folder: Path, variables: dict[str, str], depth: int) -> None:
        own = variables | {"CMAKE_CURRENT_SOURCE_DIR": str(folder)}
        self._read_file(folder / "CMakeLists.txt", own, depth)

    def _read_file(self, file: Path, variables: dict[str, str], depth: int) -> None:
        if not file.is_file() or file.resolve() in self.seen:
            return
        self.seen.add(file.resolve())
        folder = Path(variables["CMAKE_CURRENT_SOURCE_DIR"])
        for command, written in _commands(file.read_text("utf-8", "replace")):
            variables["CMAKE_CURRENT_LIST_DIR"] = str(file.parent)
            self._note_comparisons(written)
            match command, [_expand(word, variables) for word in written]:
                case "add_subdirectory", [name, *_]:
                    self.read_folder(folder / name, variables, depth + 1)
                case "include", [name, *_]:
                    places = variables.get("CMAKE_MODULE_PATH", "").split(";")
                    for each in (name, *(f"{place}/{name}.cmake" for place in places if place)):
                        self._read_file(folder / each, variables, depth)
                case "project", [name, *_]:
                    variables["PROJECT_NAME"] = name
                    variables["PROJECT_SOURCE_DIR"] = variables[f"{name}_SOURCE_DIR"] = str(folder)
                case "set", [name, default, "CACHE", kind, text]:
                    self.options.setdefault(name, _Option(default, text, kind == "BOOL", depth))
                case "set", [name, *values] if "CACHE" not in values:
                    variables[name] = ";".join(values)
                case "list", ["APPEND" | "PREPEND", name, *values]:
                    variables[name] = ";".join([variables.get(name, ""), *values])
                case "set_property", ["CACHE", name, "PROPERTY", "STRINGS", *values]:
                    self.choices[name] = ";".join(values).split(";") + self.choices.get(name, [])
                # Projects wrap `option` in macros that take the same arguments.
                case _, [name, text, *rest] if command.endswith("option"):
                    default = rest[0] if rest else "OFF"
                    self.options.setdefault(name, _Option(default, text, True, depth))

    def _note_comparisons(self, words: list[str]) -> None:
        for name, operator, value in zip(words, words[1:], words[2:], strict=False):
            if operator == "STREQUAL":
                self.choices.setdefault(name.strip("${}"), []).append(value)


def cuda_options(folder: Path) -> dict[str, str]:
    """Maps each option that must be set for a CUDA build to the value that it needs.

    Only the outermost such options count, since a project sets those of its parts from its own.
    """
    reader = _Reader()
    reader.read_folder(folder, {"CMAKE_SOURCE_DIR": str(folder)}, 0)
    # An option in a macro has a name that only the macro's caller completes.
    options = {name: each for name, each in reader.options.items() if _NAME.fullmatch(name)}
    wanted = {}
    for name, option in options.items():
        offered = [each for each in reader.choices.get(name, []) if each.lower() == "cuda"]
        if offered and not option.is_boolean:
            wanted[name] = offered[0]
        elif turns_on(name) and (option.is_boolean or option.default.upper() in (*_TRUE, "OFF")):
            wanted[name] = "ON"
    # An option such as USE_GPU may stand for OpenCL, so its help text must name CUDA.
    wanted = wanted or {
        name: "ON"
        for name, option in options.items()
        if option.is_boolean and turns_on(name, "GPU|NVIDIA|CUBLAS") and "CUDA" in option.help
    }
    outermost = min((options[name].depth for name in wanted), default=0)
    return {
        name: value
        for name, value in wanted.items()
        if options[name].depth == outermost and not means(options[name].default, value)
    }


def means(given: str, wanted: str) -> bool:
    """Returns whether the value `given` is `wanted`, in any of CMake's spellings."""
    return given.upper() in (_TRUE if wanted == "ON" else (wanted.upper(),))


def _commands(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each command's name, in lower case, and its arguments without their quotes."""
    name, arguments, depth = "", list[str](), 0
    for token in _TOKEN.finditer(text):
        if token["bare"] == "(":
            depth += 1
        elif token["bare"] == ")" and depth:
            depth -= 1
            if not depth:
                yield name.lower(), arguments
                arguments = []
        elif not token[0].startswith("#"):
            word = token["bare"] or token["quoted"] or token["bracketed"] or ""
            if depth:
                arguments.append(word)
            else:
                name = word


def _expand(word: str, variables: dict[str, str]) -> str:
    expanded = re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), word)
    # All branches count, so a list of flags that each branch adds to itself can grow without end.
    return expanded if len(expanded) < 4096 else word
