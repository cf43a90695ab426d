import sys
import tomllib
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "harness"))

from kernelgate.nox import register, requirements, shared_python  # noqa: E402

register("matrices/default.toml", nightly="matrices/nightly.toml", baseline="reports/baseline.json")

PYTEST = ("pytest", "-n", "auto", "--dist", "loadgroup")


def development_python(session: nox.Session) -> str:
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["dev"]
    return shared_python(session, [*requirements("build", "eval"), *tools])


def python_module(session: nox.Session, *arguments: str) -> None:
    session.run(development_python(session), "-m", *arguments, external=True)


@nox.session(python=False, default=False)
def lint(session: nox.Session) -> None:
    """ruff on all Python, mypy on the source, and clang-format on the C runtime."""
    python_module(session, "ruff", "check")
    python_module(session, "ruff", "format", "--check")
    python_module(session, "mypy")
    formatter = Path(development_python(session)).with_name("clang-format")
    files = sorted(ROOT.glob("harness/**/*.[ch]"))
    session.run(formatter, "--dry-run", "--Werror", *files, external=True, log=False)


@nox.session(python=False, default=False)
def quick(session: nox.Session) -> None:
    """The linters, and every test that needs no nvcc and no C++ compiler."""
    lint(session)
    python_module(session, *PYTEST, "-m", "not compiles and not real", *session.posargs)


@nox.session(python=False, default=False)
def tests(session: nox.Session) -> None:
    """The linters, and then the tests, but for the slow ones."""
    lint(session)
    python_module(session, *PYTEST, *session.posargs)


@nox.session(python=False, default=False)
def slow(session: nox.Session) -> None:
    """The tests that take longest to build."""
    python_module(session, *PYTEST, "-m", "slow and not real", *session.posargs)


@nox.session(python=False, default=False)
def asan(session: nox.Session) -> None:
    """Tests of the emulator and the virtual GPU, with their C under ASan and UBSan."""
    session.env["PYTHONPATH"] = str(ROOT / "tests")
    python_module(session, "asan", *session.posargs)


@nox.session(python=False, default=False)
def bench(session: nox.Session) -> None:
    """Times and memory, each beside its peer. Name some after `--`, and their options."""
    session.env["PYTHONPATH"] = str(ROOT / "tests")
    known = (
        "audit",
        "page",
        "virtual",
        "emulator",
        "sanitizer",
        "products",
        "fast",
        "vllm_source",
        "vllm_tokens",
        "vllm_affected",
        "vllm_shards",
        "vllm_repeats",
        "vllm_start",
        "jit",
        "selection",
        "accuracy",
    )
    options = [word for word in session.posargs if word not in known]
    for name in [word for word in session.posargs if word in known] or known:
        python_module(session, f"benchmarks.{name}", *options)


@nox.session(python=False, default=False)
def hardware(session: nox.Session) -> None:
    """The virtual sm90 beside this machine's SM90 GPU, whose recordings it makes anew."""
    session.env["PYTHONPATH"] = str(ROOT / "tests")
    shared_python(session, [*requirements("build"), "torchvision", "expecttest"])
    modules = ("hardware.compare", "hardware.mixing", "hardware.sanitizer", "isa.record")
    for module in (*modules, "host.record", "host.compare"):
        python_module(session, module)
    with (ROOT / "tests/hardware/sm90/isa-asynchronous.tsv").open("w") as table:
        python = development_python(session)
        session.run(python, "-m", "isa.asynchronous", external=True, stdout=table, stderr=None)
    python_module(session, *PYTEST, "tests/emulator", "tests/sanitizer")


@nox.session(python=False, default=False)
def real(session: nox.Session) -> None:
    """Other people's projects and wheels, from PyPI."""
    python_module(session, "pytest", "-m", "real", *session.posargs)
