"""Compiles a .cu file without generating device code.

The `host` way is the quicker, and runs only the host steps of `nvcc --dryrun`. Those steps are
undocumented, so it is used only on the nvcc releases that it is tested on. The `syntax` way is
nvcc's own `-fdevice-syntax-only`.
"""

import logging
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernelgate.builder.wrapper import objects
from kernelgate.builder.wrapper.command import Command, lowered

_log = logging.getLogger(__name__)

TESTED = ("13.0",)
SYNTAX_ONLY = "-fdevice-syntax-only"
# Every --fast object has this section, so that a full build can tell if it has linked one.
MARK = ".kernelgate.fast"
_MARKING = f'__asm__(".pushsection {MARK},\\"\\",%progbits\\n.byte 1\\n.popsection");\n'
MARK_HEADER = f"#ifndef __CUDA_ARCH__\n{_MARKING}#endif\n"

# cudafe++ leaves a plain kernel as a declaration, and then its body under `#if 0`.
_BODY_LEFT_OUT = re.compile(rb" ;(?=\n(?:# \d+[^\n]*\n)*#if 0\n)")
_STUB = f"static char __nv_init_managed_rt_with_module(void**) {{ return 1; }}\n{_MARKING}"
# The virtual GPU defines this function, so that the launch of a kernel with no device code is never
# taken for a good launch.
_DECLARATION = b'extern "C" void kernelgate_left_out(void) __attribute__((weak));\n'
_BODY = b" { if (::kernelgate_left_out) ::kernelgate_left_out(); }"
EDITS = _STUB, _DECLARATION, _BODY


def may_be_cached_outside(command: Command, build: int) -> bool:
    """Returns whether the project's own compiler cache could keep the object of this compile.

    Such a cache is either an ancestor process with the source among its arguments, or a server
    outside the build's session. `build` is the pid of the process that started that session. A
    program that only calls exec is gone by now.
    """
    pid = os.getppid()
    try:
        while os.getsid(pid) == os.getsid(0) and pid != os.getsid(0):
            if command.sources[0] in words_of(pid):
                return True
            pid = parent_of(pid)
        return pid != os.getsid(0) or parent_of(pid) != build
    except OSError as error:
        _log.info("the compiler's ancestor processes cannot be read: %s", error)
        return True


def words_of(pid: int) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


@dataclass(frozen=True)
class HostSteps:
    """The shell commands with which nvcc would preprocess a .cu file and compile its host code."""

    scratch: Path
    env: dict[str, str]
    for_device: str
    for_host: str
    split: str
    compile: str

    @classmethod
    def find(cls, command: Command, trimmed: Command, scratch: Path) -> Self | None:
        """Finds the steps in nvcc's dry run, or returns None if a step is missing.

        The host steps keep all the archs that the project names, as its release build does. All
        targets then see the same preprocessed text, and share one object.
        """
        steps, own = dry_run(command, scratch), dry_run(trimmed, scratch)
        settings = (step.partition("=") for step in steps)
        env = {name: value for name, _, value in settings if name in ("PATH", "LD_LIBRARY_PATH")}
        wanted = (
            [step for step in own if re.search(r'\.cpp1\.ii" *$', step) and " -E " in step],
            [step for step in steps if re.search(r'\.cpp4\.ii" *$', step) and " -E " in step],
            [step for step in steps if step.startswith("cudafe++ ")],
            [step for step in steps[-1:] if '.cudafe1.cpp"' in step],
        )
        return cls(scratch, os.environ | env, *(w[0] for w in wanted)) if all(wanted) else None

    def _run(self, step: str) -> bool:
        done = subprocess.run(step, shell=True, env=self.env, capture_output=True)
        if done.returncode:
            _log.info("a host step of nvcc failed: %s", first_error(done.stderr))
        return done.returncode == 0

    def _file(self, step: str, option: str) -> Path:
        words = shlex.split(step)
        return self.scratch / words[words.index(option) + 1]

    def preprocess(self) -> list[str] | None:
        """Runs both preprocessor passes, and returns the files that they read, or None on failure.

        The device pass catches a missing header that only device code includes.
        """
        files = []
        for step, switch in ((self.for_device, "-M"), (self.for_host, "-MD")):
            rule = self.scratch / "rule"
            if not self._run(f"{step} {switch} -MT object -MF {shlex.quote(str(rule))}"):
                return None
            files += objects.parse_rule(rule.read_bytes())
        return list(dict.fromkeys(files))

    def forget_arch(self, arch: int) -> None:
        """Removes the target's arch from namespace names in the preprocessed host source.

        CUB and Thrust, which torch's headers include, name a namespace after the arch list. Where
        the list is only the target's arch, the namespace is renamed alike in every file, so that
        targets share objects.
        """
        file = self._file(self.for_host, "-o")
        file.write_bytes(
            re.sub(rb"_SM_(?<=\d_SM_)%d0(?=_NS\b|\b)" % arch, b"_SM_0", file.read_bytes())
        )

    def identity(self, workspace: str) -> tuple[object, ...]:
        """Returns everything that the object depends on, except the compilers themselves."""
        text = self._file(self.for_host, "-o").read_bytes().replace(os.fsencode(workspace), b"")
        varying = rf"{re.escape(str(self.scratch))}|tmpxft_\w+-\d+|-D__CUDA_ARCH\w*(=\S*)?"
        steps = re.sub(varying, "", f"{self.split} {self.compile.rpartition(' -o ')[0]}")
        return objects.text_digest(text), steps.replace(workspace, "").split()

    def finish(self) -> bool:
        if not self._run(self.split):
            return False
        host = self._file(self.split, "--gen_c_file_name")
        text = host.read_bytes()
        # Host code reaches a __managed__ variable only through the registration that is left out.
        if b'section("__nv_managed_data__")' in text:
            return False
        host.write_bytes(_DECLARATION + _BODY_LEFT_OUT.sub(_BODY, text))
        self._file(self.split, "--stub_file_name").write_text(_STUB)
        return self._run(" ".join([self.compile, *lowered(shlex.split(self.compile))]))


def dry_run(command: Command, scratch: Path) -> list[str]:
    words = [*command.without_outputs().in_one_thread().words, "-o", command.output, "--dryrun"]
    done = subprocess.run(words, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True)
    if done.returncode:
        _log.info("nvcc --dryrun failed: %s", first_error(done.stderr))
        return []
    lines = os.fsdecode(done.stderr).splitlines()
    return [line.removeprefix("#$ ") for line in lines if line.startswith("#$ ")]


def first_error(output: bytes) -> str:
    """Returns the first line of a compiler's output that names an error, or else the last."""
    lines = output.decode(errors="replace").strip().splitlines() or ["it printed nothing"]
    return next((line for line in lines if "error" in line), lines[-1])
