"""Makes nox sessions from a matrix file, using only nox and the standard library."""

import platform
import shutil
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import nox
import nox.command
import nox.registry

from kernelgate.ci.jobs import Job, list_jobs
from kernelgate.config.environments import Wanted, requirements
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import KernelgateError
from kernelgate.support.files import digest, locked
from kernelgate.support.text import listed

__all__ = ["register", "requirements", "shared_python"]

_PACKAGE = Path(__file__).resolve().parent


def register(
    matrix: str | Path = ".",
    *,
    out: str | Path = "reports",
    install: Sequence[str] = (),
    nightly: str | Path | None = None,
    baseline: str | Path | None = None,
) -> None:
    """Adds a session for each target of a matrix file or project folder, and then `report`.

    `pr` runs the fast gate, against `baseline` if that exists. `nightly` runs every job of that
    matrix file, or else of this one. Paths start from the noxfile's folder. `install` adds
    requirements, such as "torch==2.11.0", to the environments that the sessions share.
    """
    here = Path(sys._getframe(1).f_globals.get("__file__", "noxfile.py")).resolve().parent
    folder, install = here / out, listed(install)
    try:
        usual, long = (
            _Runner(here / each, folder, install) for each in (matrix, nightly or matrix)
        )
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
    columns = [job for job in list_jobs(usual.matrix) if job.target]

    def add(target: str) -> None:
        def column(session: nox.Session) -> None:
            passed = [usual.run(session, job) for job in columns if job.target == target]
            if not all(passed):
                session.error(f"{target} did not pass.")

        column.__doc__ = f"Build and check for {target}."
        nox.session(name=target, python=False)(column)

    for target in dict.fromkeys(job.target for job in columns):
        add(target)

    @nox.session(python=False)
    def report(session: nox.Session) -> None:
        """Merge the targets' results into one matrix, and fail on a missing cell."""
        usual.merge(session, columns)

    def pr(session: nox.Session) -> None:
        """symbols, import and ops for all targets, without building device code."""
        wanted = columns[0].environment
        python = shared_python(session, [*requirements("build"), *install], wanted)
        known = [f"--baseline={here / baseline}"] if baseline and (here / baseline).exists() else []
        fast = [] if usual.matrix.is_run_in_place else ["--fast"]
        options = [*fast, f"--environment={wanted.name}", f"--out={folder}", *known]
        _kernelgate(session, python, "run", str(usual.path), *options, *session.posargs)

    def every_job(session: nox.Session) -> None:
        """Every target in every environment, the release wheel, and then one report."""
        jobs = list_jobs(long.matrix)
        for job in jobs:
            long.run(session, job)
        long.merge(session, jobs)

    # If the noxfile has its own session of either name, that session is kept.
    for name, function in (("pr", pr), ("nightly", every_job)):
        if name not in nox.registry.get():
            nox.session(name=name, python=False, default=False)(function)


def _kernelgate(session: nox.Session, python: str, *arguments: str) -> None:
    session.run(python, "-m", "kernelgate", *arguments, external=True)


class _Runner:
    def __init__(self, path: Path, out: Path, install: Sequence[str]) -> None:
        self.path, self.matrix, self._out, self._install = path, load_matrix(path), out, install

    def run(self, session: nox.Session, job: Job) -> bool:
        """Runs one job and returns whether it passed. A failure does not stop the next job."""
        # If this run dies, the previous run's result must not be taken for this run's.
        shutil.rmtree(self._out / job.name, ignore_errors=True)
        extras = ["build", "eval"] if self.matrix.accuracy else ["build"]
        needs = [*requirements(*extras), *self._install]
        # A release job runs no tests, so it gets none of the arguments that are meant for them.
        given = session.posargs if job.target else takewhile("--".__ne__, session.posargs)
        options = [*job.arguments, f"--out={self._out / job.name}", *given]
        try:
            python = shared_python(session, needs, job.environment)
            _kernelgate(session, python, "run", str(self.path), *options)
        except nox.command.CommandFailed:
            return False
        return True

    def merge(self, session: nox.Session, jobs: Sequence[Job]) -> None:
        parts = [str(self._out / job.name) for job in jobs]
        targets = dict.fromkeys(f"--target={job.target}" for job in jobs if job.target)
        python = shared_python(session, requirements())
        _kernelgate(session, python, "report", *parts, f"--out={self._out}", *targets)


def shared_python(session: nox.Session, needs: Sequence[str], wanted: Wanted | None = None) -> str:
    """Returns the Python of an environment that all sessions share, and creates it if needed.

    The environment is shared because torch is too large to have twice. With `nox --no-venv`, the
    result is the Python that runs nox, and nothing is installed.
    """
    needs = listed(needs)
    options = session._runner.global_config
    if options.force_venv_backend == "none" or options.no_venv:
        return sys.executable
    # pip takes minutes to byte-compile all of torch, so Python compiles what it uses, once.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    wanted = wanted or Wanted()
    name = "kernelgate" if wanted == Wanted() else f"kernelgate-{wanted.name}"
    venv, base = Path(options.envdir or ".nox").resolve() / name, sys.executable
    if not f"{platform.python_version()}.".startswith(f"{wanted.python}.".lstrip(".")):
        base = f"python{'.'.join(wanted.python.split('.')[:2])}"
    python = str(venv / "bin" / "python")
    venv.parent.mkdir(parents=True, exist_ok=True)
    with locked(venv):
        made = venv / f"made-{digest(sys.version, str(venv), wanted)}"
        if not made.exists() or not Path(python).exists():
            session.run(base, "-m", "venv", "--clear", str(venv), external=True)
            made.touch()
        (site,) = venv.glob("lib/python*/site-packages")

        def stamps() -> list[Path]:
            """Returns the path of a marker file for each requirement.

            A marker is valid only for the packages now installed, since a later pin may replace
            what its requirement asked for.
            """
            installed = sorted(each.name for each in site.glob("*.dist-info"))
            return [venv / f"installed-{digest(need, installed)}" for need in needs]

        if not all(stamp.exists() for stamp in stamps()):
            session.log("Installing into the shared environment. With torch this takes minutes.")
            pip = [python, "-m", "pip", "install", "--no-compile"]
            for arguments in wanted.installs(needs):
                session.run(*pip, *arguments, external=True, silent=True)
            for stamp in stamps():
                stamp.touch()
        # The environment gets the kernelgate that is running, and never one from an index.
        if (site / "kernelgate").resolve() != _PACKAGE:
            (site / "kernelgate").unlink(missing_ok=True)
            (site / "kernelgate").symlink_to(_PACKAGE)
    return python
