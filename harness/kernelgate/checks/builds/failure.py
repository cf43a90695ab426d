"""Explains why a build made no wheel, and whether the project or this machine is at fault."""

import re
import signal
import sysconfig
from pathlib import Path

from kernelgate.builder.project import switches
from kernelgate.builder.record import Build
from kernelgate.config.builds import Recipe
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import listing, without_colour

FORCE_BUILD = r"FORCE.*BUILD|PRECOMPILED|PREBUILT|FROM_SOURCE"

_KILLED = re.compile(
    r"Killed signal terminated|died due to signal 9|out of memory allocating|^Killed$"
    r"|virtual memory exhausted|LLVM ERROR: out of memory",
    re.M,
)
_DOWNLOAD = re.compile(
    r".*(URLError|ConnectionError|Could not resolve host|Failed to clone|Each download failed"
    r"|Temporary failure in name resolution|Network is unreachable).*"
)
# Matches the errors of ld and of CMake for a static library of NVIDIA's that the toolkit lacks.
_NO_STATIC_LIBRARY = re.compile(
    r"cannot find -l((?:cu(?:blas|fft|rand|solver|sparse)|nv(?:rtc|JitLink))\w*_static)\b"
    r"|CUDA::(\w+_static)\s+but the target was not found"
)
# Matches `file:12:3: error: ...` from gcc, and `file(12): error: ...` from nvcc.
_COMPILE = re.compile(
    r"^(?P<file>[^\n:]+?)(?::(?P<line>\d+)(?::\d+)?|\((?P<row>\d+)\)): "
    r"(?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<text>.*)"
    r"|^(?P<tool>(?:ptxas|nvcc|cicc|cc1plus|\S*[cg]\+\+)[ :].*?(?:error|fatal)\s*: .*)",
    re.M,
)
_INSTALLED_HEADER = re.compile(r"/.*/(?:(?:site|dist)-packages|toolchains/[0-9a-f]{24})/(.*)")
_LINK = re.compile(
    r".*(undefined reference to|multiple definition of|cannot find -l|undefined hidden symbol"
    r"|hidden symbol .* isn't defined|can not be used when making a shared|nvlink (error|fatal)).*"
)
_OTHER = re.compile(
    r"^(ninja: error: .*|CMake Error.*(?:\n +\S.*)*|[\w.]*(?:Error|Exception): .*|error: .*)", re.M
)


def explain_failure(build: Build, recipe: Recipe) -> Finding:
    output = build.display(without_colour(build.output))
    failed = [invocation for invocation in build.invocations if invocation.status]
    if build.status is None:
        message = f"The build was stopped after {recipe.timeout} s."
        return unchecked("timeout", message, "Raise [build] timeout.")
    if build.status == 0:
        hint = "Have the command write a wheel into {out}, or anywhere in the project."
        return make_finding("build-error", "The build ended well, but made no wheel.", hint=hint)
    if killed := killed_compiler(output, {build.status, *(each.status for each in failed)}):
        return killed
    if "Python.h" in output and not Path(sysconfig.get_path("include"), "Python.h").exists():
        return unchecked("could-not-check", "This Python has no headers.", "Install python3-dev.")
    if absent := _NO_STATIC_LIBRARY.search(output):
        message = f"The build links lib{absent[1] or absent[2]}.a, which this CUDA toolkit lacks."
        hint = "Set CUDA_HOME to a full toolkit, or have the build link the shared library."
        return unchecked("could-not-check", message, hint)
    sources = [build.display(name) for each in failed for name in each.sources]
    finding = compiler_error(output, sources) or _other_error(build, output, build.status)
    if build.not_installed:
        name, why = next(iter(build.not_installed.items()))
        message = f"The build needs {name}, which could not be installed ({why}). {finding.message}"
        return unchecked("download-failed", message, "Check the name, and the network.", name)
    return finding


def killed_compiler(output: str, statuses: set[int]) -> Finding | None:
    if _KILLED.search(output) or statuses & {-signal.SIGKILL, 128 + signal.SIGKILL}:
        message = "A compiler was killed, most likely for lack of memory."
        return unchecked("compiler-killed", message, "Lower MAX_JOBS, or use a larger machine.")
    return None


def compiler_error(output: str, sources: list[str]) -> Finding | None:
    """Returns the finding for the first error of a compiler or linker. `sources` had failed."""
    if (error := _COMPILE.search(output)) and not (error["tool"] and _LINK.search(output)):
        return _compile_error(error, sources)
    if error := _LINK.search(output):
        hint = "Check that the build for this GPU links each definition exactly once."
        return make_finding("link-error", f"The link failed: {error[0].strip()}", hint=hint)
    return None


def _compile_error(error: re.Match[str], sources: list[str]) -> Finding:
    """Makes the finding for a compiler's error.

    The finding names no target, so that an error that all targets have is shown once.
    """
    hint = "Correct it, or leave the file out of the build for this GPU."
    if error["tool"]:
        file = sources[0] if sources else ""
        return make_finding("compile-error", error["tool"], file, hint=hint, file=file)
    file, line = error["file"], int(error["line"] or error["row"])
    within = f" (while compiling {sources[0]})" if sources and file not in sources else ""
    if header := _INSTALLED_HEADER.fullmatch(file):
        standard = re.search(r"C\+\+\d\d", error["text"])
        hint = (
            f"Raise the build's -std= flag to {standard[0].lower()}, or remove it."
            if standard
            else "That header is not the project's: check that it supports this torch and CUDA."
        )
        message = f"{header[1]}:{line}: {error['text']}{within}"
        file = sources[0] if sources else header[1]
        return make_finding("compile-error", message, file, hint=hint, file=file)
    message = f"{file}:{line}: {error['text']}{within}"
    return make_finding("compile-error", message, file, hint=hint, file=file, line=line)


def _other_error(build: Build, output: str, status: int) -> Finding:
    if error := _DOWNLOAD.search(output):
        names = switches(build.sources.project, FORCE_BUILD)
        skip = f" If it fetches a prebuilt wheel, set {listing(names)}." if names else ""
        message = f"The build tried a download, which failed: {error[0].strip()}"
        return unchecked("download-failed", message, f"Check the network.{skip}")
    errors = _OTHER.findall(output)
    # The first error of ninja or CMake is the cause. Python's error comes last in its traceback.
    tools = [each for each in errors if each.startswith(("ninja", "CMake"))]
    last_error = errors[-1] if errors else last_line(output)
    cause = " ".join((tools[0] if tools else last_error).split())
    if absent := re.search(r"'([^']+)', needed by .* missing and no known rule", cause):
        message = f"The build names {absent[1]}, which is not among the project's files."
        hint = "Add the file, or its submodule. Files that git ignores are not copied."
        return make_finding("build-error", message, subject=absent[1], hint=hint)
    message = f"The build {describe_exit(status)}: {cause}"
    return make_finding("build-error", message, hint="The log has the whole output.")
