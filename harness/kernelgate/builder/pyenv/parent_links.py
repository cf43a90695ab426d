"""Shows folders of the parent environment in a venv, through links that no installer may follow.

A build or a test may run pip or uv, which would write through such a link and so overwrite the
user's own packages. The links are therefore absent while an installer runs. Each venv has a copy of
this module, which its .pth file imports at start-up.
"""

import atexit
import os
import sys
from collections.abc import Callable

# Only an installer imports one of these modules.
_INSTALLERS = ("pip._internal.commands.install", "installer", "uv")
# Each place in the venv, with the folder of the parent's that it shows.
places: dict[str, str] = {}


def link(own: str, parents: str) -> None:
    """Makes all of `parents` appear at `own`, apart from Python's own folders."""
    if not os.path.exists(parents) or os.path.basename(own).startswith(("python2", "python3")):
        return
    if not os.path.lexists(own):
        os.symlink(parents, own)
    else:
        _for_entries(link, own, parents)


def _unlink(own: str, parents: str) -> None:
    if os.path.islink(own) and os.readlink(own) == parents:
        os.unlink(own)
    else:
        _for_entries(_unlink, own, parents)


def _for_entries(action: Callable[[str, str], None], own: str, parents: str) -> None:
    if os.path.isdir(own) and not os.path.islink(own) and os.path.isdir(parents):
        for name in os.listdir(parents):
            action(os.path.join(own, name), os.path.join(parents, name))


def unlink_until_exit() -> None:
    for own, parents in places.items():
        _unlink(own, parents)
        atexit.register(link, own, parents)


class _InstallerWatch:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _INSTALLERS:
            unlink_until_exit()


def watch(linked: dict[str, str]) -> None:
    # Python reads a venv's .pth files twice.
    if not places:
        places.update(linked)
        sys.meta_path.insert(0, _InstallerWatch)
