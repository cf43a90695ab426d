"""Parses and edits a compiler's command line, as far as the compiler wrapper needs."""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

from kernelgate.cuda.targets import Image, Target

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")

_GENCODE = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture", "-code", "--gpu-code")
_OUTPUT = ("-o", "--output-file")
_DEPFILE = ("-MF", "--dependency-output")
_DEPENDENCY_TARGET = ("-MT", "-MQ", "--dependency-target-name")
_DEPENDENCY_SWITCHES = (
    "-MD",
    "-MMD",
    "-MP",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
)
_RELOCATABLE = ("-rdc", "--relocatable-device-code")
_OPTIONS_FILE = ("-optf", "--options-file")
_HOST_COMPILER = ("-ccbin", "--compiler-bindir")
_THREADS = ("-t", "--threads")
_TAKE_A_VALUE = (
    *(*_GENCODE, *_ARCH, *_OUTPUT, *_DEPFILE, *_DEPENDENCY_TARGET, *_RELOCATABLE, *_OPTIONS_FILE),
    *(*_HOST_COMPILER, "-Xcompiler", "--compiler-options", "-Xptxas", "-Xlinker", "-include"),
    *("-x", *_THREADS),
)
_SEARCH_FLAG = re.compile(r"^-(I|L|isystem|iquote|idirafter)=?")
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_SYSTEM_FOLDERS = ("/usr/local/include", "/usr/include")
# Matches flags that write files beside the object, or read files that no dependency list names.
_UNCACHEABLE = re.compile(
    r"(^|[,= ])(--?keep|--?save-temps|-gsplit-dwarf|--coverage|-f(profile|module|plugin|test-cov)"
    r"|-Winvalid-pch|-include-pch|-E$|-MM?$|-S$|-Wp,-M|@|--?specs|-optf|--options-file)"
)


@dataclass(frozen=True)
class Command:
    compiler: str
    # The arguments, each grouped with its value where the option is known to take one.
    options: tuple[tuple[str, ...], ...]
    # The files named by `--options-file`, whose contents are expanded into `options`.
    option_files: tuple[str, ...] = ()

    @classmethod
    def parse(cls, compiler: str, arguments: list[str]) -> Self:
        files: list[str] = []
        return cls(compiler, tuple(_options(arguments, files)), tuple(files))

    @property
    def words(self) -> list[str]:
        return [self.compiler, *(word for option in self.options for word in option)]

    def _values(self, names: Collection[str]) -> list[str]:
        found = (option if len(option) > 1 else option[0].split("=", 1) for option in self.options)
        return [option[1] for option in found if option[0] in names and len(option) > 1]

    def _has(self, *names: str) -> bool:
        return any(option[0] in names for option in self.options)

    def _without(self, names: Collection[str]) -> Self:
        kept = (option for option in self.options if option[0].partition("=")[0] not in names)
        return replace(self, options=tuple(kept))

    @property
    def is_nvcc(self) -> bool:
        return Path(self.compiler).name.startswith("nvcc")

    @property
    def compiles_only(self) -> bool:
        return self._has("-c", "--compile", "-dc", "--device-c")

    @property
    def sources(self) -> list[str]:
        words = (option[0] for option in self.options if not option[0].startswith("-"))
        return [word for word in words if word.endswith(SOURCE_SUFFIXES)]

    @property
    def output(self) -> str:
        if named := self._values(_OUTPUT):
            return named[-1]
        return f"{Path(self.sources[0]).stem}.o" if self.compiles_only and self.sources else ""

    @property
    def depfile(self) -> str:
        if not self._has(*_DEPENDENCY_SWITCHES):
            return ""
        return (self._values(_DEPFILE) or [str(Path(self.output).with_suffix(".d"))])[-1]

    @property
    def host_compilers(self) -> list[str]:
        return self._values(_HOST_COMPILER) or ["gcc"]

    @property
    def cacheable(self) -> bool:
        single = self.compiles_only and len(self.sources) == 1
        return single and not any(map(_UNCACHEABLE.search, self.words))

    def without_outputs(self) -> Self:
        return self._without((*_OUTPUT, *_DEPFILE, *_DEPENDENCY_TARGET, *_DEPENDENCY_SWITCHES))

    def in_one_thread(self) -> Self:
        kept = (o for o in self._without(_THREADS).options if not re.fullmatch(r"-t\d+", o[0]))
        return replace(self, options=tuple(kept))

    def listing_dependencies(self) -> Self:
        bare = self.without_outputs()._without(("-c", "--compile", "-dc", "--device-c"))
        return replace(bare, options=(*bare.options, ("-M",), ("-MT", "object")))

    def for_header(self, header: str) -> Self:
        """Returns a command that precompiles `header` with the flags of this command."""
        kept = (o for o in self.without_outputs().options if o[0] not in self.sources)
        return replace(self, options=(*kept, ("-x", "c++-header"), (header,)))

    def _gencodes(self) -> dict[Image, str] | None:
        """Maps each image that `-gencode` asks for to the virtual arch that it is made from.

        Returns None if a `-gencode` value cannot be parsed.
        """
        images = {}
        for value in self._values(_GENCODE):
            match = re.fullmatch(
                r"arch=(compute_\w+),code=(.+)", re.sub(r"""["'\\\[\]]""", "", value)
            )
            for name in match[2].split(",") if match else [""]:
                if not match or not (image := Image.parse(name)):
                    return None
                images[image] = match[1]
        return images

    @property
    def asked_for(self) -> list[str]:
        """The images and archs that the command asks for. Empty if nvcc is left to its default."""
        images = self._gencodes()
        named = self._values(_GENCODE) if images is None else map(str, images)
        return [*named, *self._values(_ARCH)]

    @property
    def implies_ptx(self) -> bool:
        return bool(self._values(_ARCH))

    @property
    def arch_lookalikes(self) -> list[str]:
        """The flags that make torch drop its arch list, because they contain the letters `arch`."""
        flags = self.without_outputs()._without((*_GENCODE, *_ARCH)).words[1:]
        return [flag for flag in flags if "arch" in flag and flag not in self.sources]

    @property
    def is_cuda(self) -> bool:
        return self.is_nvcc and (self.sources[0].endswith(".cu") or "cu" in self._values(("-x",)))

    @property
    def has_ptx_to_keep(self) -> bool:
        """Whether the wrapper can keep this command's PTX by adding `--keep`.

        A project that keeps nvcc's intermediate files itself may expect them in its own folder.
        """
        keeps = any(re.match("--?(keep|save-temps|dryrun)", word) for word in self.words)
        return bool(self.sources) and self.is_cuda and not keeps and not self.is_relocatable

    @property
    def may_keep_ptx(self) -> bool:
        return self.compiles_only and len(self.sources) == 1 and self.has_ptx_to_keep

    @property
    def is_relocatable(self) -> bool:
        return self._has("-dc", "--device-c") or "true" in self._values(_RELOCATABLE)

    def plus(self, *flags: str) -> Self:
        return replace(self, options=(*self.options, *((flag,) for flag in flags)))

    @property
    def _pieces(self) -> list[str]:
        """The arguments, followed by the pieces of each list, such as `-Xcompiler` passes on."""
        words = self.without_outputs().words[1:]
        return [*words, *(piece for word in words for piece in re.split("[,=@ ]", word))]

    @property
    def include_folders(self) -> list[str]:
        """The existing folders that the command names, or that a compiler searches by default."""
        named = [re.sub(_SEARCH_FLAG, "", word) for word in self._pieces]
        return list(filter(os.path.isdir, dict.fromkeys([*named, *_searched_unasked()])))

    @property
    def _flagged_folders(self) -> list[str]:
        words = self._pieces
        joined = [re.sub(_SEARCH_FLAG, "", word) for word in words if _SEARCH_FLAG.match(word)]
        apart = [word for flag, word in pairwise(words) if _SEARCH_FLAG.fullmatch(flag)]
        return list(filter(None, [*joined, *apart]))

    @property
    def searched_folders(self) -> list[str]:
        """The folders that the compiler searches, including those that do not exist yet."""
        return [*self.include_folders, *self._flagged_folders, *_searched_unasked()]

    @property
    def named_paths(self) -> list[str]:
        """The files that the command may read or link, and its search folders, existing or not."""
        words = self._pieces
        folders = [word[2:] for word in words if word.startswith("-L")]
        libraries = [f"lib{word[2:]}" for word in words if word.startswith("-l")]
        files = [f"{f}/{name}{end}" for f in folders for name in libraries for end in (".so", ".a")]
        there = filter(os.path.exists, [*words, *files, *self.include_folders])
        return list(
            filter(None, dict.fromkeys([*self.option_files, *self._flagged_folders, *there]))
        )

    def trimmed(self, target: Target) -> Self:
        """Returns the command with only the `-gencode` image that `target` would choose.

        If the target can use no image, the last image stays, because with no flag at all nvcc makes
        PTX that runs anywhere. Relocatable code is left alone, since its link needs the same archs
        in every object.
        """
        images = self._gencodes()
        if not images or self.is_relocatable or self._values(_ARCH) or not self.sources:
            return self
        image = target.choose(images) or list(images)[-1]
        flag = (f"-gencode=arch={images[image]},code={image}",)
        return replace(self, options=(*self._without(_GENCODE).options, flag))


def _searched_unasked() -> list[str]:
    named = (each for name in SEARCH_VARIABLES for each in os.getenv(name, "").split(":"))
    return [*filter(None, named), *_SYSTEM_FOLDERS]


def lowered(words: list[str]) -> list[str]:
    """Returns the flags to append for a quicker host compile.

    The level drops only to -O1, because -O0 would keep dead calls and so invent undefined symbols.
    """
    levels = [word for word in words if re.fullmatch(r"-O(\d|s|z|fast)?", word)]
    return ["-g0", *(["-O1"] if levels and levels[-1] != "-O0" else [])]


def _options(
    arguments: list[str], read: list[str], within: tuple[str, ...] = ()
) -> Iterator[tuple[str, ...]]:
    """Yields each option with its value, and expands options files in place.

    The names of the expanded files are appended to `read`.
    """
    words = iter(arguments)
    for word in words:
        option = (word, next(words, "")) if word in _TAKE_A_VALUE else (word,)
        name, _, value = "=".join(option).partition("=")
        files = value.split(",") if name in _OPTIONS_FILE else []
        if files and all(os.path.isfile(file) and file not in within for file in files):
            for file in files:
                read.append(file)
                inner = shlex.split(os.fsdecode(Path(file).read_bytes()))
                yield from _options(inner, read, (*within, file))
        else:
            yield option
