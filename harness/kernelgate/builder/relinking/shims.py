"""Puts the second link behind every link that a compiler driver starts.

GCC and Clang look for `ld` in COMPILER_PATH first. So a shim there also sees the links of nvcc, and
of a compiler that is called by a fixed path.
"""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from kernelgate.builder.relinking.linker import STORE_VARIABLE
from kernelgate.builder.wrapper.shims import wrapper_script
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest, write_script

_LINKERS = ("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
# The driver passes its own list of folders on in COMPILER_PATH, so the shim finds the linker that
# the driver would have found. Only a link that may name a static library starts Python.
_SHIM = """\
name=${{0##*/}} IFS=:
for folder in $COMPILER_PATH $PATH; do
    [ -x "$folder/$name" ] && ! [ -e "$folder/fetch-relinked" ] || continue
    case "${{{store}:+$*}}" in
        *_static*|*@*) exec {relink} {libraries} "$folder/$name" "$@";;
    esac
    exec "$folder/$name" "$@"
done
echo "cannot find '$name'" >&2
exit 127"""


def relinking_variables(toolkit: Path, store: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables with which links fill `store`, and the virtual GPU runs its copies."""
    scripts = {
        "relink": wrapper_script("kernelgate.builder.relinking.linker"),
        "fetch-relinked": wrapper_script("kernelgate.builder.relinking.on_load"),
    }
    folder = cache_dir("stubs") / digest(scripts, _SHIM, str(toolkit))
    paths = {"relink": folder / "relink", "libraries": toolkit / "lib"}
    shim = _SHIM.format(store=STORE_VARIABLE, **{k: shlex.quote(str(v)) for k, v in paths.items()})

    def fill(into: Path) -> None:
        for name, script in (scripts | dict.fromkeys(_LINKERS, shim)).items():
            write_script(into / name, script)

    kept_folder(folder, fill)
    return {
        "COMPILER_PATH": os.pathsep.join(filter(None, [str(folder), env.get("COMPILER_PATH")])),
        STORE_VARIABLE: str(store),
        "KERNELGATE_FETCH_RELINKED": str(folder / "fetch-relinked"),
    }
