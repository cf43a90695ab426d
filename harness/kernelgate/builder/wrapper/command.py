"""Parses and edits a compiler's command line, as far as the compiler wrapper needs."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

from kernelgate.builder.wrapper import archs
from kernelgate.builder.wrapper.archs import Code
from kernelgate.cuda.targets import Target

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")

_GENCODE = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture")
_CODE = ("-code", "--gpu-code")
_ARCH_OPTIONS = (*_GENCODE, *_ARCH, *_CODE)
_COMPILE = ("-c", "--compile", "-dc", "--device-c", "-dw", "--device-w")
_DEVICE_LINK = ("-dlink", "--device-link")
_LINK = (*_DEVICE_LINK, "-link", "--link", "-lib", "--lib", "-r", "--relocatable-link")
_RUN = ("-run", "--run")
_RUN_ARGUMENTS = ("-run-args", "--run-args")
# These phases of nvcc write device code alone, each into a file with the phase's name as suffix.
_BARE = ("fatbin", "cubin", "ptx")
# With one of these options, nvcc makes no device code that the driver loads.
_NO_CODE = re.compile(
    r"-E|-MM?|--preprocess|--generate-(nonsystem-)?dependencies|--?(dryrun|ltoir|optix-ir)"
    r"|-clean|--clean-targets|-V|--version|-h|--help"
)
_KEEP = ("-keep", "--keep", "-save-temps", "--save-temps")
_KEEP_FOLDER = ("-keep-dir", "--keep-dir")
_LANGUAGE = ("-x", "--x")
_LIBRARY, _LIBRARY_FOLDER = ("-l", "--library"), ("-L", "--library-path")
_OUTPUT_FOLDER = ("-odir", "--output-directory")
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
    *(*_ARCH_OPTIONS, *_OUTPUT, *_DEPFILE, *_DEPENDENCY_TARGET, *_RELOCATABLE, *_OPTIONS_FILE),
    *(*_HOST_COMPILER, "-Xcompiler", "--compiler-options", "-Xptxas", "-Xlinker", "-include"),
    *("--ptxas-options", "--linker-options", "--pre-include", "-Xfatbin", "--fatbin-options"),
    *("-Xnvlink", "--nvlink-options", "-Xcudafe", "-Xarchive", "--archive-options"),
    *("-I", "--include-path", "-isystem", "--system-include", "-D", "--define-macro", "-U"),
    *(*_LANGUAGE, *_THREADS, *_KEEP_FOLDER, *_OUTPUT_FOLDER, *_RUN_ARGUMENTS),
    *(*_LIBRARY, *_LIBRARY_FOLDER),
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
        return self._has(*_COMPILE)

    @property
    def bare_suffix(self) -> str:
        """The suffix of nvcc's output if that is device code alone, or else an empty text."""
        return next((f".{x}" for x in _BARE if self.is_nvcc and self._has(f"-{x}", f"--{x}")), "")

    @property
    def links(self) -> bool:
        return self._has(*_DEVICE_LINK) or not (self.compiles_only or self.bare_suffix)

    @property
    def runs(self) -> bool:
        return self._has(*_RUN)

    @property
    def is_probe(self) -> bool:
        """Whether this is a compiler test of CMake or Meson, or an inner step of nvcc."""
        paths = " ".join(os.path.abspath(path) for path in [self.output, *self.sources])
        marks = ("/cmTC_", "/CompilerId", "CMakeTmp", "/meson-private/", "/tmpxft_")
        return any(mark in paths for mark in marks)

    @property
    def _files(self) -> list[str]:
        return [option[0] for option in self.options if not option[0].startswith("-")]

    @property
    def _reads_all_as_cuda(self) -> bool:
        return self.is_nvcc and self._values(_LANGUAGE)[-1:] == ["cu"]

    @property
    def sources(self) -> list[str]:
        return [
            word
            for word in self._files
            if word.endswith(SOURCE_SUFFIXES) or (self._reads_all_as_cuda and os.path.isfile(word))
        ]

    @property
    def inputs_to_compile(self) -> list[str]:
        """The source files, and the PTX files that nvcc is to assemble."""
        return [*self.sources, *(name for name in self._files if name.endswith(".ptx"))]

    @property
    def device_sources(self) -> list[str]:
        every = self.inputs_to_compile if self.is_nvcc else []
        return [name for name in every if self._reads_all_as_cuda or name.endswith((".cu", ".ptx"))]

    @property
    def link_inputs(self) -> list[str]:
        """The objects and static libraries that a link names, by their paths or with `-l`."""

        def listed(names: tuple[str, str]) -> list[str]:
            joined = [o[0][2:] for o in self.options if re.match(f"{names[0]}[^=]", o[0])]
            return [each for value in [*self._values(names), *joined] for each in value.split(",")]

        files = [name for name in self._files if name.endswith((".o", ".obj", ".a", ".lib"))]
        for name in listed(_LIBRARY):
            places = (f"{folder}/lib{name}.a" for folder in listed(_LIBRARY_FOLDER))
            files += list(filter(os.path.isfile, places))[:1]
        return list(filter(os.path.isfile, dict.fromkeys(files))) if self.links else []

    @property
    def output(self) -> str:
        if named := self._values(_OUTPUT):
            return named[-1]
        if not self.links:
            return self.output_of(self.inputs_to_compile[0]) if self.inputs_to_compile else ""
        if not self.makes_device_code:
            return ""
        name = f"a_dlink{self.bare_suffix or '.o'}" if self._has(*_DEVICE_LINK) else "a.out"
        return os.path.join(*self._values(_OUTPUT_FOLDER)[-1:], name)

    def output_of(self, source: str) -> str:
        """Returns the file that a command which does not link makes of `source`."""
        name = Path(source).stem + (self.bare_suffix or ".o")
        usual = os.path.join(*self._values(_OUTPUT_FOLDER)[-1:], name)
        return (self._values(_OUTPUT) or [usual])[-1]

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
        bare = self.without_outputs()._without(_COMPILE)
        # `-dc` also defines __CUDACC_RDC__, on which an #include may depend.
        if self._has("-dc", "--device-c"):
            bare = bare.plus("-rdc=true")
        return replace(bare, options=(*bare.options, ("-M",), ("-MT", "object")))

    def for_header(self, header: str) -> Self:
        """Returns a command that precompiles `header` with the flags of this command."""
        kept = (o for o in self.without_outputs().options if o[0] not in self.sources)
        return replace(self, options=(*kept, ("-x", "c++-header"), (header,)))

    def for_source(self, source: str, output: str) -> Self:
        """Returns a command that compiles one of this command's files into `output`."""
        bare = [f"{dashes}{name}" for name in _BARE for dashes in ("-", "--")] if self.links else []
        flags = self.without_outputs().without_running()._without((*_LINK, *_OUTPUT_FOLDER, *bare))
        inputs = {*self.inputs_to_compile, *self.link_inputs}
        kept = (option for option in flags.options if option[0] not in inputs)
        phase = [("-c",)] if self.links else []
        return replace(self, options=(*kept, *phase, (source,), ("-o", output)))

    def with_objects(self, objects: Mapping[str, str]) -> Self:
        """Returns this link, with each source replaced by the object that `objects` gives."""
        options = self._without(_LANGUAGE).options
        return replace(self, options=tuple((objects.get(o[0], o[0]), *o[1:]) for o in options))

    def without_running(self) -> Self:
        return self._without((*_RUN, *_RUN_ARGUMENTS))

    def without_keeping(self) -> Self:
        return self._without((*_KEEP, *_KEEP_FOLDER))

    @property
    def keep_folder(self) -> str:
        """The folder in which the project wants nvcc's intermediate files, or an empty text."""
        return (self._values(_KEEP_FOLDER) or ["."])[-1] if self._has(*_KEEP) else ""

    def _codes(self, supported: Collection[int] = ()) -> list[Code] | None:
        """Returns what the arch options make nvcc put out, or None if a value is not known."""
        codes, named = archs.of_gencodes(self._values(_GENCODE)), self._values(_ARCH)
        if not named:
            return None if self._values(_CODE) else codes
        more = archs.of_arch(named[-1], self._values(_CODE), supported)
        return None if codes is None or more is None else [*codes, *more]

    def _with_codes(self, codes: list[Code]) -> Self:
        return self._without(_ARCH_OPTIONS).plus(*(code.flag for code in dict.fromkeys(codes)))

    @property
    def asked_for(self) -> list[str]:
        """The images and archs that the command asks for. Empty if nvcc is left to its default."""
        arch = self._values(_ARCH) if self.implies_ptx else []
        codes = (self._without(_ARCH) if arch else self)._codes()
        if codes is None:
            return self._values(_ARCH_OPTIONS)
        return list(dict.fromkeys([*(code.name for code in codes), *arch]))

    @property
    def implies_ptx(self) -> bool:
        return bool(self._values(_ARCH)) and not self._values(_CODE)

    @property
    def makes_only_lto(self) -> bool:
        """Whether some arch is compiled only to LTO code, so that nvcc makes no PTX of it."""
        codes = self._codes() or []
        with_ptx = {code.virtual for code in codes if not code.name.startswith("lto_")}
        return any(code.virtual not in with_ptx for code in codes)

    def with_ptx_for_lto(self) -> Self:
        return self._with_codes([Code(code.virtual, code.virtual) for code in self._codes() or []])

    @property
    def arch_lookalikes(self) -> list[str]:
        """The flags that make torch drop its arch list, because they contain the letters `arch`."""
        flags = self.without_outputs()._without(_ARCH_OPTIONS).words[1:]
        return [flag for flag in flags if "arch" in flag and flag not in self.sources]

    @property
    def is_cuda(self) -> bool:
        return bool(self.device_sources)

    @property
    def makes_device_code(self) -> bool:
        """Whether nvcc compiles or links device code, and can be given a folder for `--keep`."""
        if not self.is_nvcc or any(_NO_CODE.fullmatch(option[0]) for option in self.options):
            return False
        return os.path.isdir(self.keep_folder or ".") and bool(self.is_cuda or self.link_inputs)

    @property
    def is_relocatable(self) -> bool:
        return self._has("-dc", "--device-c") or "true" in self._values(_RELOCATABLE)

    def plus(self, *flags: str) -> Self:
        return replace(self, options=(*self.options, *_options(list(flags), [])))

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

    def for_gpu(self, target: Target) -> Self:
        """Returns the command with `-arch=native` spelt out, as nvcc reads it on that GPU."""
        if not self.is_nvcc or self._values(_ARCH)[-1:] != ["native"]:
            return self
        return self._without(_ARCH).plus(Code(f"sm_{target.arch}", f"compute_{target.arch}").flag)

    def trimmed(self, target: Target, supported: Collection[int] = ()) -> Self:
        """Returns the command with only the images that `target` needs: see `archs.needed`.

        `supported` holds the archs that nvcc can compile for.
        """
        codes = self._codes(supported) if self.is_nvcc else None
        is_one_arch = self.implies_ptx and len({code.image.arch for code in codes or ()}) == 1
        if not codes or is_one_arch:
            return self
        is_for_device_link = self.is_relocatable or (self.links and not self.sources)
        return self._with_codes(archs.needed(codes, target, is_for_device_link))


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
