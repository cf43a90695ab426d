"""Gives a build the target's GPU, so that whatever it asks is answered as on that machine.

The GPU is always the virtual one, and so a wheel does not depend on the host's own GPUs.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.cuda.targets import Target
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.session import Session, open_session


@contextlib.contextmanager
def gpu_for_build(
    target: Target,
    env: Mapping[str, str],
    shims: Path,
    toolkit: Path,
    built_ptx: Callable[[str, bool], Sequence[bytes]],
) -> Iterator[Session]:
    """Opens the session of a build, whose PATH starts with the folder `shims`."""
    with open_session(target, env, emulation=Emulation(built_ptx=built_ptx)) as session:
        # CMake remembers where it found a program, and the session's folder is new in each run.
        (shims / "nvidia-smi").symlink_to(session.folder / "bin" / "nvidia-smi")
        # On a machine with a toolkit, a program that the build runs finds the shared runtime.
        for runtime in toolkit.glob("lib/libcudart.so.*"):
            (session.folder / runtime.name).symlink_to(runtime)
        yield replace(session, env=session.env | {"PATH": env["PATH"]})
