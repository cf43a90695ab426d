"""Nox sessions from a matrix file. This needs only nox and the standard library."""

import shutil
import sys
import tomllib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import nox

from kernelgate.errors import KernelgateError
from kernelgate.files import digest, locked
from kernelgate.matrix import load_matrix
from kernelgate.targets import DEFAULT_TARGETS, Target

__all__ = ["register"]

_PACKAGE = Path(__file__).resolve().parent


def register(
    matrix: str | Path = ".", *, out: str | Path = "reports", install: Sequence[str] = ()
) -> None:
    """Adds a session for each target of a matrix file or project folder, and then `report`.

    Paths start from the noxfile's folder. `install` adds requirements, such as "torch==2.11.0",
    to the one environment that the sessions share.
    """
    here = Path(sys._getframe(1).f_globals.get("__file__", "noxfile.py")).resolve().parent
    path, folder = here / matrix, here / out
    try:
        loaded = load_matrix(path)
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
    targets = loaded.targets or DEFAULT_TARGETS
    extras = ["build", "eval"] if loaded.accuracy else ["build"]

    def add(target: Target) -> None:
        def column(session: nox.Session) -> None:
            # If this run dies, the last one's result must not stand in for it.
            shutil.rmtree(folder / str(target), ignore_errors=True)
            python = shared_python(session, [*requirements(*extras), *install])
            options = [f"--target={target}", f"--out={folder / str(target)}", *session.posargs]
            session.run(python, "-m", "kernelgate", "run", str(path), *options, external=True)

        column.__doc__ = f"Build and check for {target}."
        nox.session(name=str(target), python=False)(column)

    for target in targets:
        add(target)

    @nox.session(python=False)
    def report(session: nox.Session) -> None:
        """Merge the targets' results into one matrix, and fail on a missing cell."""
        python = shared_python(session, requirements())
        parts = [str(folder / str(target)) for target in targets]
        options = [f"--out={folder}", *(f"--target={target}" for target in targets)]
        session.run(python, "-m", "kernelgate", "report", *parts, *options, external=True)


def requirements(*extras: str) -> list[str]:
    """What this very kernelgate needs, whether it is a checkout or installed."""
    checkout = _PACKAGE.parents[1] / "pyproject.toml"
    project = tomllib.loads(checkout.read_text()).get("project", {}) if checkout.exists() else {}
    if project.get("name") == "kernelgate":
        groups = [project["dependencies"], *(project["optional-dependencies"][e] for e in extras)]
        return [line for group in groups for line in group]
    lines = (line.partition("; extra == ") for line in metadata.requires("kernelgate") or ())
    return [line for line, _, extra in lines if extra.strip("\"'") in ("", *extras)]


def shared_python(session: nox.Session, needs: Sequence[str]) -> str:
    """The Python of the sessions' one environment: torch is too large to install for each.

    With `nox --no-venv` it is the Python that runs nox, as it stands.
    """
    options = session._runner.global_config
    if options.force_venv_backend == "none" or options.no_venv:
        return sys.executable
    # pip takes minutes to byte-compile all of torch, so Python compiles what it uses, once.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    venv = Path(options.envdir or ".nox").resolve() / "kernelgate"
    python = str(venv / "bin" / "python")
    venv.parent.mkdir(parents=True, exist_ok=True)
    with locked(venv):
        made = venv / f"made-{digest(sys.version, str(venv))}"
        if not made.exists() or not Path(python).exists():
            session.run(sys.executable, "-m", "venv", "--clear", str(venv), external=True)
            made.touch()
        stamps = [venv / f"installed-{digest(need)}" for need in needs]
        if not all(stamp.exists() for stamp in stamps):
            session.log("Installing into the shared environment. With torch this takes minutes.")
            pip = [python, "-m", "pip", "install", "--no-compile"]
            session.run(*pip, *needs, external=True, silent=True)
            for stamp in stamps:
                stamp.touch()
        # The environment gets the kernelgate that is running, and never one from an index.
        (site,) = venv.glob("lib/python*/site-packages")
        if (site / "kernelgate").resolve() != _PACKAGE:
            (site / "kernelgate").unlink(missing_ok=True)
            (site / "kernelgate").symlink_to(_PACKAGE)
    return python
