"""Adds other folders of packages to a venv. The venv's .pth file calls this module at start-up."""

import site
import sys

# Python reads a venv's .pth files twice.
_done: set[str] = set()


def add(own: str, ahead: list[str], pythonpath: list[str], parent: list[str]) -> None:
    """Adds the site folders in `ahead` and in `parent`, with what their own .pth files name.

    The folders in `ahead` also come before those in `pythonpath`, which may hold the project's
    sources. The venv's `own` site-packages comes last, so that no import goes through its links.
    """
    if own in _done:
        return
    _done.add(own)
    before = list(sys.path)
    for folder in ahead:
        site.addsitedir(folder)
    added = [folder for folder in sys.path if folder not in before]
    place = next((n for n, folder in enumerate(before) if folder in pythonpath), len(before))
    sys.path[:] = [*before[:place], *added, *before[place:]]
    for folder in parent:
        site.addsitedir(folder)
    sys.path.sort(key=lambda folder: folder == own)
