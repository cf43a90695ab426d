"""Makes the venvs in which a project is built and run.

Such a venv has no packages of its own. Its .pth file adds the wheel under test and the overlays,
and then the parent: the environment that runs kernelgate, with the torch under test.
"""

import os
import re
import shutil
import site
import sys
import sysconfig
import venv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.binary.layout import prefix_of
from kernelgate.builder.pyenv import parent_links, scripts, site_paths
from kernelgate.errors import CannotCheckError
from kernelgate.support.files import empty_dir

_PYTEST = b"\nimport sys, pytest\nif __name__ == '__main__':\n    sys.exit(pytest.main())\n"
_UV = """
import subprocess, sys, _kernelgate_parent_links
if {{"install", "sync", "add"}}.intersection(sys.argv[1:3]):
    _kernelgate_parent_links.unlink_until_exit()
sys.exit(subprocess.call([{!a}, *sys.argv[1:]]))
"""
_SHARED_FOLDERS = ("etc", "include", "lib", "libexec", "share", "targets")


@dataclass(frozen=True)
class Venv:
    folder: Path
    # The folders of packages that come before the parent's, in their order.
    ahead: tuple[Path, ...]
    # The user's own PYTHONPATH, as `pythonpath_of` returns it.
    pythonpath: tuple[str, ...]

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": str(self.folder)}))

    @property
    def _bins(self) -> list[Path]:
        own = [prefix_of(folder) / "bin" for folder in self.ahead]
        return [*own, Path(sysconfig.get_path("scripts"))]

    def create(self, data: Mapping[Path, Path] | None = None) -> None:
        """Makes the venv anew, which takes some milliseconds.

        `data` maps places in the venv to the wheel's data files, which come before the parent's.
        """
        if os.pathsep in str(self.folder):
            raise CannotCheckError(
                f"A venv cannot lie in {self.folder}, since PATH cannot hold a name with a colon. "
                "Point KERNELGATE_CACHE at another folder."
            )
        venv.create(empty_dir(self.folder), symlinks=True)
        own, parent = self.site_packages, _parent_sites()
        arguments = str(own), list(map(str, self.ahead)), list(self.pythonpath), parent
        shown = _folders_to_show(self.folder, own, parent)
        shutil.copyfile(site_paths.__file__, own / "_kernelgate_site_paths.py")
        shutil.copyfile(parent_links.__file__, own / "_kernelgate_parent_links.py")
        (own / "kernelgate.pth").write_text(
            f"import _kernelgate_site_paths; _kernelgate_site_paths.add{arguments!a}\n"
            f"import _kernelgate_parent_links; _kernelgate_parent_links.watch({shown!a})\n"
        )
        if uv := shutil.which(
            "uv", path=os.pathsep.join([*map(str, self._bins), *os.get_exec_path()])
        ):
            scripts.write_python_script(self.python, "uv", _UV.format(uv).encode())
        user = [Path(site.getuserbase(), "bin")] if site.ENABLE_USER_SITE else []
        scripts.add_programs(self.python, [*self._bins, *user], [*self.ahead, *map(Path, parent)])
        # Without a `pytest` here, a shell script that calls one could get another Python's.
        if not self.python.with_name("pytest").exists():
            scripts.write_python_script(self.python, "pytest", _PYTEST)
        self.link(data or {})
        for place, parents in shown.items():
            parent_links.link(place, parents)

    def link(self, targets: Mapping[Path, Path]) -> None:
        """Makes a link in the venv to each target, wherever the venv has nothing in its way."""
        for link, target in targets.items():
            is_inside = link.parent.resolve().is_relative_to(self.folder.resolve())
            if is_inside and not os.path.lexists(link) and not any(map(Path.is_file, link.parents)):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)

    def activated(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns `env` as it is for a process in this venv."""
        path = [self.python.parent, *self._bins, env.get("PATH", os.defpath)]
        return {
            **env,
            **({"PYTHONPATH": os.pathsep.join(self.pythonpath)} if self.pythonpath else {}),
            "VIRTUAL_ENV": str(self.folder),
            "PATH": os.pathsep.join(map(str, path)),
            "PYTHONUNBUFFERED": "1",
        }


def pythonpath_of(env: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the PYTHONPATH of `env` in absolute paths, for a process in another folder."""
    return tuple(os.path.abspath(p) for p in env.get("PYTHONPATH", "").split(os.pathsep) if p)


def first_on_path(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` with its venv first on PATH again, after a CUDA toolkit was put before it.

    The `bin` of a toolkit from conda also holds the parent's Python and its scripts.
    """
    return {**env, "PATH": os.pathsep.join([f"{env['VIRTUAL_ENV']}/bin", env["PATH"]])}


def in_venv(command: Sequence[str], program: Path, env: Mapping[str, str]) -> list[str]:
    """Returns `command` with the venv's Python wherever its `program` would start the parent's."""
    own = f"{env['VIRTUAL_ENV']}/bin/python"
    if re.fullmatch(r"python[\d.]*", program.name) and scripts.is_our_python(program):
        return [own, *command[1:]]
    if (python := scripts.interpreter_of(program)) and scripts.is_our_python(python):
        return [own, str(program), *command[1:]]
    return list(command)


def _folders_to_show(folder: Path, own_site: Path, parent: list[str]) -> dict[str, str]:
    """Maps each place in a venv where a build or a loader looks to the parent's folder for it."""
    # Under conda, a build looks for other packages' headers and libraries in `sys.prefix`.
    places = {folder / name: Path(sys.prefix, name) for name in _SHARED_FOLDERS}
    # Others look under sysconfig's site-packages.
    for site_folder in map(Path, parent):
        with_headers = [each.parent for each in site_folder.glob("*/include")]
        for package in [*with_headers, *site_folder.glob("nvidia")]:
            places.setdefault(own_site / package.name, package)
    return {str(own): str(parents) for own, parents in places.items()}


def _parent_sites() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    sites = {*site.getsitepackages(), *user}
    return [folder for folder in sys.path if folder in sites and os.path.isdir(folder)]
