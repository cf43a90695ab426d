"""Makes a program of one .cu file, for one target."""

import re
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.binary.elf import Elf
from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.toolchain.compilers import host_compiler
from kernelgate.builder.toolchain.nvcc import find_toolchain
from kernelgate.checks.builds import require_the_arch
from kernelgate.checks.builds.failure import compiler_error, killed_compiler
from kernelgate.checks.framework.check import Outcome
from kernelgate.checks.framework.context import Context
from kernelgate.cuda.targets import Target
from kernelgate.emulator.ptx.module import PtxModule
from kernelgate.errors import CannotCheckError
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding, QuotedLine
from kernelgate.support.process import describe_exit, last_line, run_logged
from kernelgate.support.text import without_colour
from kernelgate.virtual.host.faults import is_toolchain_header

# With no build file to say what the source needs, nvcc accepts as much as it can.
_LANGUAGE = ("-std=c++20", "--extended-lambda", "--expt-relaxed-constexpr")
# The linker keeps only those of these libraries that the program calls.
_LIBRARIES = (
    *("cublas", "cublasLt", "cudnn", "cufft", "curand", "cusolver", "cusparse"),
    *("nccl", "nvJitLink", "nvrtc"),
)
_FIRST_WITH_SUFFIX = 90
_ABSENT_HEADER = re.compile(r"fatal error: (\S+): No such file or directory")
_PTXAS_ERROR = re.compile(r"^ptxas .*\.ptx, line (\d+); (?:error|fatal)\s*: (.*)", re.M)
_NEEDS_RDC = re.compile(r"requires separate compilation mode|Unresolved extern function.*")
_FLAGS = "NVCC_APPEND_FLAGS"


@dataclass(frozen=True)
class _Nvcc:
    context: Context
    home: Path
    env: Mapping[str, str]

    def run(self, *arguments: str | Path) -> tuple[int, str]:
        start = [f"{self.home}/bin/nvcc", "-ccbin", host_compiler(), _gencode(self.context.target)]
        matrix, limit = self.context.matrix, self.context.matrix.build.timeout
        status, output = run_logged(
            [*start, *arguments], self.context.log, env=self.env, cwd=matrix.project, timeout=limit
        )
        if status is None:
            raise CannotCheckError(f"nvcc was stopped after {limit} s. Compile a smaller file.")
        return status, without_colour(output)


def build(context: Context, source: Path, program: Path, env: Mapping[str, str]) -> Outcome | None:
    """Compiles and links `source` into `program`. Returns an outcome if there is none to run."""
    torch = cuda_torch()
    toolchain = find_toolchain(torch)
    require_the_arch(toolchain, context.target)
    nvcc, code = _Nvcc(context, toolchain.home, env), program.with_name(f"{program.name}.o")
    # A file of an extension includes the headers of torch and Python.
    headers = [torch.folder / "include", torch.folder / "include/torch/csrc/api/include"]
    folders = (f"-I{each}" for each in [*headers, sysconfig.get_path("include")])
    flags = [*_LANGUAGE, "-lineinfo", f"-I{source.parent}", *folders]

    context.say(f"compiling {source.name}")
    status, output = nvcc.run(*flags, "-c", source, "-o", code)
    if status:
        finding = _failure(status, output, source)
        if finding.code == "compile-error" and (error := _PTXAS_ERROR.search(output)):
            ptx = code.with_suffix(".ptx")
            nvcc.run(*flags, "-ptx", source, "-o", ptx)
            finding = _at_its_source_line(finding, error, ptx)
        return _no_program("it does not compile", finding)
    if not any(symbol.name == "main" and symbol.section for symbol in Elf(code).symbols()):
        message = f"{source} compiles, but has no main(), so nothing was launched."
        hint = "Add a main() that launches its kernels, or name the test or project that uses it."
        finding = make_finding("nothing-launched", message, hint=hint)
        return Outcome("static", "it compiles; nothing was launched", [finding])
    status, output = nvcc.run(code, "-o", program, *_link_flags(toolchain.home / "lib"))
    if status:
        return _no_program("it does not link", _failure(status, output, source))
    return None


def _gencode(target: Target) -> str:
    """Returns the flag for the image that has all the target's instructions, such as wgmma."""
    arch = f"{target.arch}a" if target.arch >= _FIRST_WITH_SUFFIX else target.arch
    return f"-gencode=arch=compute_{arch},code=sm_{arch}"


def _link_flags(folder: Path) -> Sequence[str]:
    present = [name for name in _LIBRARIES if (folder / f"lib{name}.so").exists()]
    return [
        *("-cudart=shared", f"-L{folder}", f"-L{folder}/stubs", f"-Xlinker=-rpath={folder}"),
        *("-Xlinker=--as-needed", "-lcuda", *(f"-l{name}" for name in present)),
    ]


def _failure(status: int, output: str, source: Path) -> Finding:
    if killed := killed_compiler(output, {status}):
        return killed
    if header := _ABSENT_HEADER.search(output):
        message = f"{source} includes {header[1]}, which is neither beside it nor in the toolkit."
        return unchecked("missing-requirement", message, f"Name its folder in {_FLAGS}, with -I.")
    if need := _NEEDS_RDC.search(output):
        message = f"{source} needs relocatable device code, and is compiled by itself: {need[0]}."
        hint = "Name the project that builds it. A launch from device code needs a real GPU."
        return unchecked("could-not-check", message, hint)
    finding = compiler_error(output, [str(source)])
    if finding is None:
        message = f"nvcc {describe_exit(status)}: {last_line(output)}"
        return make_finding("compile-error", message, str(source), file=str(source))
    if finding.code == "link-error":
        return replace(finding, hint=f"Define it in this file, or name its library in {_FLAGS}.")
    return replace(finding, hint="Correct it, or put it under an #if __CUDA_ARCH__ for its GPUs.")


def _at_its_source_line(finding: Finding, error: re.Match[str], ptx: Path) -> Finding:
    """Returns the finding for an error of ptxas, which names a line of the PTX, at its source."""
    text = ptx.read_bytes() if ptx.exists() else b""
    before = b"".join(text.splitlines(keepends=True)[: int(error[1])])
    _, lines = PtxModule(text).origin_after(before) if text else ("", ())
    file, line = next((e for e in lines if not is_toolchain_header(e.file)), (finding.file, 0))
    place = f"{file}:{line}" if line else file
    return replace(finding, message=f"{place}: {error[2]}", subject=file, file=file, line=line)


def _no_program(summary: str, cause: Finding) -> Outcome:
    places = (QuotedLine(cause.file, cause.line, ""),) if cause.line else ()
    # An accepted compile error must not make a pass of a program that never ran.
    message = "There is no program, so nothing was launched."
    idle = make_finding("nothing-launched", message, hint="Make it compile.", may_follow=True)
    return Outcome("static", summary, [replace(cause, excerpts=places), idle])
