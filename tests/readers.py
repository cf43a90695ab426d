"""Feeds bytes to the readers, for the property tests and the fuzzer. None means refused."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary import contents, min_versions, names
from kernelgate.binary.cubin import read_cubin
from kernelgate.binary.elf import Elf
from kernelgate.binary.package import open_package
from kernelgate.binary.ptx import read_ptx
from kernelgate.checks.subject.image_selection import read_units
from kernelgate.cuda.targets import DEFAULT_TARGETS
from kernelgate.emulator.codegen.kernel import write_module
from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.native import object_code, this_processor
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.emulator.sanitizer import Checks
from kernelgate.errors import InputError


class Read(NamedTuple):
    kernels: list
    # What it needs of glibc and the CUDA runtime, and its schemas.
    host: list


def read_file(data, path):
    path.write_bytes(data)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            binaries = open_package(path, Path(scratch)).binaries
            units = read_units({binary: {} for binary in binaries}, DEFAULT_TARGETS)
            readers = min_versions.glibc_needs, min_versions.runtime_needs, contents.schema_names
            for binary, target in itertools.product(binaries, DEFAULT_TARGETS):
                min_versions.driver_needs(binary, target), min_versions.ptx_needs(binary, target)
            return Read(
                [kernel for own in units.values() for unit in own for kernel in unit.kernels],
                [read(binary) for binary in binaries for read in readers],
            )
    except InputError as error:
        refusal = str(error)
    assert path.name in refusal
    return None


def read_cubin_bytes(data):
    try:
        return read_cubin(Elf(data), 90).kernels
    except InputError:
        return None


def read_text(data):
    """The kernels that it has as PTX, and what it shows as when it is a name."""
    readable = names.shorten(names.demangle(names.stable_name(data.decode("latin-1"))))
    return read_ptx(data).kernels, names.qualified_name(readable)


def translate_ptx(data):
    """Each kernel's object code, which is not linked."""
    file = PtxFile(data)
    layouts = [KernelLayout(file.module, name) for name in file.module.kernels]
    for layout in layouts:
        list(map(file.variable, layout.globals))
    file.module.source_lines()
    texts = (write_module(layout, Tiling.ALONG_ROWS, Checks.ALL)[0] for layout in layouts)
    return [object_code(text, this_processor()) for text in texts]


def read_ptx_bytes(data):
    with contextlib.suppress(NotEmulatedError):
        translate_ptx(data)


SAMPLE_PTX = """.version 9.0
.target sm_90a
.address_size 64
.file 1 "a.cu"
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .align 4 .u32 table[2][2] = {{1, 2}, {3, 0x4}};
.const .u64 pointer = generic(table)+4;
.extern .shared .align 16 .b8 dynamic[];
.func (.param .f32 result) half(.param .f32 x) {
  .reg .f32 %f; ld.param.f32 %f, [x]; mul.rn.f32 %f, %f, 0f3F000000; st.param.f32 [result], %f; ret;
}
.visible .entry sample(.param .u64 .ptr .global .align 8 out, .param .align 4 .b8 pair[8]) .maxntid 64, 1, 1 {
  .reg .pred %p<2>; .reg .b32 %r<5>; .reg .b64 %rd<3>; .reg .f32 %f<3>;
  .local .align 8 .b8 depot[16]; .shared .u32 tile[32];
  .loc 1 3 0
  ld.param.u64 %rd1, [out]; ld.param.u32 %r1, [pair+4]; mov.u32 %r2, %tid.x;
  ld.const.u64 %rd2, [pointer]; mad.wide.u32 %rd1, %r2, 8, %rd1;
again:
  .loc 1 7 2, function_name $L, inlined_at 1 3 0
  ld.global.nc.v2.f32 {%f1, %f2}, [%rd1+-8]; /* both */
  shfl.sync.bfly.b32 %r3|%p1, %r1, 1, 31, -1;
  @!%p1 atom.shared.add.u32 %r4, [tile+4], %r3;
  { .param .f32 a; .param .f32 b; st.param.f32 [a], %f1; call.uni (b), half, (a); ld.param.f32 %f1, [b]; }
  bar.sync 0; st.local.f32 [depot], %f1; st.shared.u32 [dynamic], (1 << 4) + 2;
  setp.lt.s32 %p0, %r4, %r1; @%p0 bra again;
  choices: .branchtargets again, done;
  brx.idx %r4, choices;
done:
  st.f32 [%rd2], %f2; // generic
  ret;
}
"""
