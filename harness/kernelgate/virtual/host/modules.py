"""The device code that a process registers or loads, and which image of it a target gets."""

import hashlib
import logging
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kernelgate.binary.cubin import KernelCode, attribute, read_cubin
from kernelgate.binary.elf import MAGIC, Elf, Source
from kernelgate.binary.fatbin import linked_at_load, read_containers, read_fatbin
from kernelgate.binary.kernels import unpack
from kernelgate.binary.launch_bounds import Bounds, cubin_bounds, ptx_bounds
from kernelgate.binary.ptx import image_of_ptx, read_ptx
from kernelgate.cuda.targets import Image, Target
from kernelgate.errors import CorruptError

_log = logging.getLogger(__name__)

# In a cubin's header: the ABI version that moved the arch up by a byte, and the flag with which the
# older ABI marks an arch-specific (`a`) cubin.
_NEW_ABI, _OLD_ARCH_SPECIFIC = 8, 0x800
_ARCH_SPECIFIC = 9
_EXECUTABLE, _GLOBAL = 2, 1
_LAUNCH_DEVICE = r"(__cudaCDP2|cuda)LaunchDevice"
# An ELF symbol's info, other and size. In a cubin, a variable has one of two types, and a bit of
# `other` marks a __managed__ one.
_SYMBOL = struct.Struct("<4xBB10xQ")
_VARIABLE_TYPES, _MANAGED = (1, 13), 4

# Returns the PTX that a build has kept of a fatbin, given the fatbin's SHA-256. If the flag is
# True, the PTX has source lines. Several texts of one image are the files of a device link.
BuiltPtx = Callable[[str, bool], Sequence[bytes]]


@dataclass(frozen=True)
class Function:
    name: str
    library: str
    # The image that the target runs, or None if the target gets no code for this kernel.
    image: Image | None
    # All the images that the kernel's file was built for.
    built: tuple[Image, ...]
    hollow: bool = False
    # Registers per thread. This is zero for PTX, whose registers are allocated at load.
    registers: int = 0
    bounds: Bounds = field(default_factory=Bounds)


class Module:
    """A fatbin, a cubin or PTX. Damaged data raises CorruptError.

    `built_ptx` returns the PTX that a build has kept of the module. That PTX stands in for an image
    with no kernels, which is what --fast makes.
    """

    def __init__(
        self,
        data: bytes,
        library: str,
        target: Target,
        built_ptx: BuiltPtx = lambda *_: (),
        triton_cache: str = "",
    ) -> None:
        self.library, self.triton_cache, self._built_ptx = library, triton_cache, built_ptx
        self.data, self.fingerprint, self.target = data, hashlib.sha256(data).hexdigest(), target
        self._source = source = Source(data, f"device code in {library}")
        container = read_fatbin(source)
        self._entries = container.entries if container else ()
        self.is_bare = not container
        self._kept: Sequence[bytes] | None = None
        # The objects that the driver links from their PTX, for a device link with no cubin to run.
        self._objects: list[Module] = []
        if container:
            entry = container.choose(target)
            self.built, self.image = tuple(container.images), entry.image if entry else None
            self.code = unpack(source, entry) if entry else b""
            # The driver may be able to load an image that kernelgate cannot read.
            self.is_opaque = not entry and len(self.built) < len(container.entries)
            if not entry and (objects := self._linked_at_load()):
                self._objects, self.image, self.code = objects, objects[0].image, objects[0].code
        else:
            self.built = _image_of(data)
            self.image, self.code, self.is_opaque = target.choose(self.built), data, not self.built

    def _linked_at_load(self) -> list["Module"]:
        elf = self.library_elf
        if not elf or not (objects := linked_at_load(elf, self.target)):
            return []
        alike = (each for each in read_containers(elf) if each.size == len(self.data))
        if all(each.fingerprint(elf) != self.fingerprint for each in alike):
            return []
        fatbins = (each.contents(elf) for each in objects)
        return [Module(each, self.library, self.target, self._built_ptx) for each in fatbins]

    def unpack(self, image: Image) -> bytes:
        return unpack(self._source, next(each for each in self._entries if each.image == image))

    @property
    def built_ptx(self) -> Sequence[bytes]:
        # Before Python 3.12, a `cached_property` would have all modules wait for this compile.
        if self._kept is None:
            self._kept = self._built_ptx(self.fingerprint, False)
        return self._kept

    def kept_ptx(self, image: Image, with_lines: bool = False) -> list[bytes]:
        """Returns the texts of one PTX image that the build has kept: several after a device link.

        With `with_lines`, they are compiled again with -lineinfo if need be.
        """
        if self._objects:
            return [
                text
                for each in self._objects
                if each.image
                for text in each.kept_ptx(each.image, with_lines) or [each.code]
            ]
        texts = self._built_ptx(self.fingerprint, True) if with_lines else self.built_ptx
        return [text for text in dict.fromkeys(texts) if image_of_ptx(text) == image]

    @property
    def loaded_image(self) -> Image:
        """Returns the cubin image that the GPU runs. The driver compiles chosen PTX to one."""
        assert self.image
        return Image(self.target.arch, self.image.suffix) if self.image.ptx else self.image

    @cached_property
    def cubin(self) -> Elf | None:
        is_cubin = self.image and not self.image.ptx
        return Elf(self.code, f"the {self.image} image in {self.library}") if is_cubin else None

    @property
    def is_from_triton(self) -> bool:
        """Whether Triton's loader or that of torch.compile has loaded the module."""
        return Path(self.library).name.startswith(("cuda_utils.", "libtorch_python."))

    @property
    def may_be_linked(self) -> bool:
        """Whether a linker may have made the cubin. An older cubin does not list its tools."""
        if not self.cubin or self.cubin.type != _EXECUTABLE:
            return False
        tools = self.cubin.contents_of(".note.nv.tkinfo")
        return not tools or b"nvlink" in tools or b" -c " in tools

    @property
    def is_device_runtime(self) -> bool:
        """Whether this is cudadevrt, whose code needs the real driver and cannot be emulated."""
        if not self.cubin:
            return bool(re.search(rf"\.visible \.func[^;{{]*{_LAUNCH_DEVICE}".encode(), self.code))
        return any(s.section and re.fullmatch(_LAUNCH_DEVICE, s.name) for s in self.cubin.symbols())

    @property
    def strong_symbols(self) -> set[str]:
        symbols = self.cubin.symbols() if self.cubin else ()
        return {each.name for each in symbols if each.section and each.info >> 4 == _GLOBAL}

    @cached_property
    def library_elf(self) -> Elf | None:
        """The library that registered or loaded the module, if its file can still be read."""
        try:
            return Elf(Path(self.library)) if self.library else None
        except (OSError, CorruptError):
            _log.debug("%s could not be read.", self.library, exc_info=True)
            return None

    def variable_in_cubin(self, name: str) -> tuple[int, bool] | None:
        """Returns a variable's size and whether it is managed, or None if the cubin lacks it."""
        assert self.cubin
        rows = _SYMBOL.iter_unpack(self.cubin.contents_of(".symtab"))
        for symbol, (info, other, size) in zip(self.cubin.symbols(), rows, strict=False):
            if symbol.name == name and info & 15 in _VARIABLE_TYPES:
                return size, bool(other & _MANAGED)
        return None

    @cached_property
    def _in_cubin(self) -> dict[str, KernelCode]:
        code = read_cubin(self.cubin, self.image.arch) if self.cubin and self.image else None
        return {kernel.name: kernel for kernel in code.kernels} if code else {}

    @cached_property
    def _in_ptx(self) -> dict[str, tuple[KernelCode, bytes]]:
        if not self.image:
            return {}
        texts = self.built_ptx if self.cubin else self.kept_ptx(self.image) or [self.code]
        return {kernel.name: (kernel, text) for text in texts for kernel in read_ptx(text).kernels}

    @property
    def kernel_names(self) -> list[str]:
        return list(self._in_cubin)

    @property
    def all_kernels(self) -> list[str]:
        """The kernels of the cubin, or else those of the PTX that stands in for it."""
        return list(self._in_cubin or self._in_ptx)

    def function(self, name: str) -> Function:
        known = name, self.library, self.image, self.built
        if self.cubin and (code := self._in_cubin.get(name)):
            return Function(
                *known, code.hollow, code.registers or 0, cubin_bounds(self.cubin, code)
            )
        if not self._in_cubin and name in self._in_ptx:
            code, text = self._in_ptx[name]
            return Function(*known, code.hollow, 0, ptx_bounds(text, code))
        return Function(name, self.library, None, self.built)

    def explain(self, function: Function) -> str:
        """Returns a sentence that says which image the target gets of a kernel, and why."""
        target, built = self.target, ", ".join(map(str, self.built))
        if not self.image:
            return f"{target} runs none of its images ({built})."
        if not function.image:
            return f"{target} gets the {self.image} image, which lacks this kernel."
        if self.image.ptx:
            why = "no cubin runs there, and this is the nearest PTX that does"
        else:
            why = "this is the nearest cubin that runs there"
        return f"{target} gets the {self.image} image (of {built}), because {why}."


def _image_of(data: bytes) -> tuple[Image, ...]:
    if not data.startswith(MAGIC):
        return (image,) if (image := image_of_ptx(data)) else ()
    elf = Elf(data)
    (flags,) = struct.unpack("<I", elf.read(48, 4))
    if data[8] < _NEW_ABI:
        return (Image(flags & 0xFF, "a" if flags & _OLD_ARCH_SPECIFIC else ""),)
    specific = b"\x01\x00" in attribute(elf, ".nv.compat", _ARCH_SPECIFIC)
    return (Image(flags >> 8 & 0xFF, "a" if specific else ""),)
