"""Gives a command a whole CUDA toolkit, for the kernels that it compiles as it runs."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from kernelgate.binary.torch import installed_torch
from kernelgate.builder.relinking.shims import relinking_variables
from kernelgate.builder.toolchain.nvcc import completed_toolkit
from kernelgate.builder.wrapper.shims import wrapper_script
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest, write_script

_HOMES = ("CUDA_HOME", "CUDA_PATH")


def with_toolkit(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` with a complete CUDA toolkit, and kernelgate's compiler and linker wrappers.

    `env` is returned unchanged if no nvcc fits torch, or if `env` names another toolkit than this
    process does.
    """
    if any(env.get(name) != os.environ.get(name) for name in _HOMES) or not (home := _home()):
        return dict(env)
    script = wrapper_script("kernelgate.builder.wrapper.jit")

    def fill(folder: Path) -> None:
        write_script(folder / "wrapper", script)
        # NVRTC loads its builtins libraries by name. The toolkit's other libraries stay off
        # LD_LIBRARY_PATH, where they would hide that a wheel cannot find one of them.
        for library in home.glob("lib/libnvrtc-builtins*"):
            (folder / library.name).symlink_to(library)

    folder = kept_folder(cache_dir("stubs") / digest(script, str(home)), fill)
    libraries = filter(None, [env.get("LD_LIBRARY_PATH"), str(folder)])
    return {
        **env,
        **relinking_variables(home, cache_dir("objects"), env),
        **dict.fromkeys(_HOMES, str(home)),
        "PATH": os.pathsep.join([str(home / "bin"), env.get("PATH", os.defpath)]),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "KERNELGATE_WRAPPER": str(folder / "wrapper"),
    }


@functools.cache
def _home() -> Path | None:
    torch = installed_torch()
    return completed_toolkit(torch) if torch and torch.cuda else None
