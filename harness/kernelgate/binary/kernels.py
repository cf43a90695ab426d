"""Unpacks one fatbin entry, and reads its kernels."""

import re
from dataclasses import replace

import lz4.block
import zstandard

from kernelgate.binary.cubin import Code, KernelCode, read_cubin, virtual_arch
from kernelgate.binary.elf import MAGIC, Elf, Source
from kernelgate.binary.fatbin import Container, Entry
from kernelgate.binary.ptx import read_ptx
from kernelgate.errors import InputError

MAX_IMAGE_BYTES = 2**30
LARGE_PTX = 2**19


def read_code(elf: Elf, entry: Entry) -> Code | None:
    """Returns the kernels of `entry`, or None if it unpacks to neither a cubin nor PTX."""
    data = unpack(elf, entry)
    if entry.image is None:
        return None
    if entry.image.ptx:
        return read_ptx(data) if re.search(rb"\.version\s", data[:65536]) else None
    return read_cubin(cubin, entry.image.arch) if (cubin := _as_cubin(elf, entry, data)) else None


def _as_cubin(elf: Elf, entry: Entry, data: bytes) -> Elf | None:
    label = f"the {entry.image} image at byte {entry.offset} of {elf.label}"
    return Elf(data, label) if data.startswith(MAGIC) else None


def read_quickly(elf: Elf, container: Container, entry: Entry) -> Code | None:
    """Works like `read_code`, but reads a smaller cubin of the same code in place of large PTX.

    The PTX and its cubin have the same kernels, but need not agree on which short kernels are
    hollow. The cubin is therefore used only if all of its kernels are long.
    """
    image = entry.image
    if image and image.ptx and entry.unpacked_size > LARGE_PTX:
        smaller = (each for each in container.entries if each.unpacked_size < entry.unpacked_size)
        for other in (each for each in smaller if each.image == replace(image, ptx=False)):
            cubin = _as_cubin(elf, other, unpack(elf, other))
            if cubin and virtual_arch(cubin) == image.arch:
                code = read_cubin(cubin, image.arch)
                if code.all_long:
                    return Code(tuple(KernelCode(k.name, False) for k in code.kernels), code.source)
    return read_code(elf, entry)


def unpack(elf: Source, entry: Entry) -> bytes:
    if entry.unpacked_size > MAX_IMAGE_BYTES:
        raise InputError(
            f"An image in {elf.label} unpacks to over {MAX_IMAGE_BYTES >> 30} GiB, which is "
            "kernelgate's limit. If the file is not damaged, split that source file."
        )
    data = elf.read(entry.offset, entry.size)
    try:
        if entry.codec == "lz4":
            data = lz4.block.decompress(data, uncompressed_size=entry.unpacked_size)
        elif entry.codec == "zstd":
            # Read as a stream, because the size that a frame claims is not to be trusted.
            data = zstandard.ZstdDecompressor().stream_reader(data).read(entry.unpacked_size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError, ValueError):
        raise elf.corrupt(f"the image at byte {entry.offset} does not decompress") from None
    if len(data) != entry.unpacked_size:
        raise elf.corrupt(f"the image at byte {entry.offset} has the wrong size")
    return data
