"""Writes shims: scripts named like the compilers, which run every compile through the wrapper.

Projects override `PYTORCH_NVCC` and CMake's compiler launcher variables with their own. The
compiler wrapper is therefore reached through the compilers' names, which a project's own compiler
launcher calls too.
"""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from kernelgate.support.files import empty_dir, write_script

CACHES = ("ccache", "sccache")
# The compiler wrapper unsets KERNELGATE_WRAPPER, so a compiler's own subprocesses bypass it.
NVCC = 'exec ${{KERNELGATE_WRAPPER:+"$KERNELGATE_WRAPPER"}} {real} "$@"'
# ccache and sccache are bypassed, because they would store a one-arch object under the project's
# many-arch command line.
_NO_CACHE = 'case "$1" in -*|"") exec {real} "$@";; esac\nexec "$@"'
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def wrapper_script(module: str) -> str:
    """Returns a shell command that runs the `main` of `module` without site-packages."""
    harness = str(Path(__file__).parents[3])
    start = f"import sys; sys.path.append({harness!r}); import {module} as m; sys.exit(m.main())"
    return f'exec {shlex.join([sys.executable, "-I", "-S", "-c", start])} "$@"'


def install_shims(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Writes the shims, and returns the environment variables that make a build use them."""
    empty_dir(folder)
    write_script(folder / "kernelgate-wrapper", wrapper_script("kernelgate.builder.wrapper.main"))
    variables = {"KERNELGATE_WRAPPER": str(folder / "kernelgate-wrapper")}

    def shim(name: str, template: str) -> str:
        if real := shutil.which(name, path=_without_caches(env.get("PATH", ""))):
            write_script(folder / Path(name).name, template.format(real=shlex.quote(real)))
        return str(folder / Path(name).name) if real else name

    pythons = [(sysconfig.get_config_var(key) or "cc").split()[0] for key in ("CC", "CXX")]
    for name in (*_COMPILERS, *pythons):
        shim(name, NVCC)
    for name in CACHES:
        shim(name, _NO_CACHE)
    for key in ("CC", "CXX"):
        words = [word for word in shlex.split(env.get(key, "")) if Path(word).name not in CACHES]
        if words:
            variables[key] = shlex.join([shim(words[0], NVCC), *words[1:]])
    return variables


def _without_caches(path: str) -> str:
    """Returns `path` without /usr/lib/ccache and the like, whose `gcc` calls the shim again."""
    return os.pathsep.join(
        p for p in path.split(os.pathsep) if not re.search(r"/s?ccache(/bin)?/?$", p)
    )
