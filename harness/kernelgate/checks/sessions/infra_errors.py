"""Recognises infrastructure errors, which this machine or a third party causes.

Such an error says nothing about the package under test.
"""

import re
from collections.abc import Iterable

from kernelgate.checks.framework.context import Context
from kernelgate.probes.ipc.messages import Failure
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Finding
from kernelgate.virtual.host.record import Record

NEEDS_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|CUDA driver version is insufficient|no CUDA-capable device"
    r"|NVML Shared Library Not Found|0 active drivers|libcuda\.so(\.1)?: cannot open"
)
# A JIT fails with one of these errors on a machine that has no CUDA toolkit, or no ninja.
_NO_JIT_TOOL = re.compile(
    r"CUDA_HOME environment variable is not set|Ninja is required to load"
    r"|No such file or directory: '(\S*/)?(nvcc|ninja)'"
)
_ELSEWHERE = re.compile(
    r"Address already in use|signal 9\b"
    r"|couldn't connect to|failure in name resolution|OfflineModeIsEnabled|GatedRepoError"
    r"|RepositoryNotFound|LocalEntryNotFound|is not a valid model identifier|in offline mode"
    r"|(Client|Server) [Ee]rror.* for url:? '?https://"
)


def missing_requirement(
    context: Context, failure: Failure | str, own: Iterable[str] = ()
) -> Finding | None:
    """Returns a finding if the failure is a missing third-party module, or a JIT's missing tool.

    A module is third-party if it is neither the wheel's nor in `own`. For a command, `failure` is
    only the text of its error, and modules in the project's folder are not third-party either.
    """
    mine = {*own, *(context.installed.package.top_level if context.facts.installation else ())}
    if tool := _NO_JIT_TOOL.search(failure.error if isinstance(failure, Failure) else failure):
        message = f"It compiles as it runs, and this machine lacks a tool for that: {tool[0]}."
        return unchecked(
            "missing-requirement", message, "`kernelgate doctor` says what to install."
        )
    if isinstance(failure, Failure):
        package = failure.absent_module.partition(".")[0]
    else:
        named = re.search(r"No module named '?(\w+)", failure)
        package = named[1] if named else ""
        mine |= {file.stem for file in context.matrix.project.iterdir()}
    if not package or package in mine:
        return None
    message = f"It imports {package}, which is absent."
    return unchecked("missing-requirement", message, "List it in `requires`.")


def for_error(
    context: Context, record: Record, error: str, own: Iterable[str] = ()
) -> Finding | None:
    if record.short_of_memory and re.search("out of memory|OutOfMemory", error):
        message = "It needs more memory than the virtual GPU has."
        return unchecked("could-not-check", message, "Raise KERNELGATE_VIRTUAL_GIB.")
    if absent := missing_requirement(context, error, own):
        return absent
    if record.values_explain(error) or any(text in error for text in record.cpu_lacks):
        return unchecked("could-not-check", error, "Run it on a real GPU.")
    no_device = not record.asked and not context.real_gpu and NEEDS_GPU.search(error)
    if no_device or _ELSEWHERE.search(error):
        return unchecked("could-not-check", error, "Check the network, the memory and the GPU.")
    return None
