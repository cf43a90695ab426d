"""Makes real projects, libraries and wheels, and runs the real command line on them."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import jsonschema

import caches
import kernelgate
from caches import ROOT
from kernelgate import cli
from kernelgate.binary.torch import installed_torch
from kernelgate.builder.toolchain.nvcc import find_toolchain
from kernelgate.report.storage import read_report
from kernelgate.support.files import file_digest, program_digest

PROJECTS = ROOT / "tests" / "projects"
SCHEMA = json.loads((ROOT / "harness/kernelgate/data/report.schema.json").read_text())
TORCH = installed_torch()
MACHINE = platform.machine()
TAG = f"py3-none-linux_{MACHINE}"
# Every traceback of kernelgate's own passes through this file, wherever that is installed.
OUR_TRACEBACK = str(Path(cli.__file__).relative_to(Path(kernelgate.__file__).parents[1]))
KERNEL = "__global__ void kernel(int* p) { *p = 1; }\n"


@functools.cache
def toolkit():
    return find_toolchain(TORCH).home


@functools.cache
def _compilers():
    """Identifies the compilers, and the headers that a fixture may include. nvcc's path does too."""
    programs = [program_digest(Path(shutil.which(name)).resolve()) for name in ("c++", "gcc")]
    headers = [file_digest(file) for file in sorted(PROJECTS.rglob("*.h"))]
    return programs, headers, TORCH.version, sys.version


def _identity(flag):
    is_input = isinstance(flag, Path) and flag.suffix in (".o", ".a", ".cpp")
    return file_digest(flag) if is_input else str(flag)


def with_quick_start(env):
    """Returns `env` with `startup/` last on PYTHONPATH, behind a test's own sitecustomize."""
    folders = [*env.get("PYTHONPATH", "").split(os.pathsep), str(ROOT / "tests/startup")]
    return {**env, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, folders)))}


def gencodes(images):
    return [f"-gencode=arch=compute_{image.partition('_')[2]},code={image}" for image in images]


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def pytest_outcomes(text):
    """Returns each test's outcome, from what `pytest -v` has printed."""
    return dict(re.findall(r"::(test_.*?) (PASSED|FAILED|ERROR|NOT JUDGED|SKIPPED|XFAIL)", text))


def contains(new, old):
    """Whether one piece of JSON has all that the other has."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "all")


def copy_kernels(shop):
    """Laid out as in the repository, it can take its objects from a run of `nox`."""
    shop.write("matrices/default.toml", (ROOT / "matrices/default.toml").read_text())
    project = shop.project(ROOT / "kernels", "kernels")
    shop.write(".gitignore", "/*\n!/kernels\n")
    commit_all(shop.folder)
    return project


def wheel_of(run, target):
    (wheel,) = (run.out / "wheels" / target).iterdir()
    return wheel


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    out: Path

    @functools.cached_property
    def report(self):
        jsonschema.validate(json.loads((self.out / "report.json").read_text()), SCHEMA)
        return read_report(self.out)

    @property
    def launches(self):
        return list(map(json.loads, (self.out / "launches.jsonl").read_text().splitlines()))

    def row(self, check):
        return [self.report.cell(target, check).status for target in self.report.targets]

    def findings(self, target, check, *severities):
        """Errors and warnings, unless others are asked for."""
        wanted = severities or ("error", "warning")
        return [f for f in self.report.cell(target, check).findings if f.severity in wanted]

    def only(self, target, check, code, severity="error"):
        """The cell's one error or warning, which must be this."""
        found = self.findings(target, check)
        assert [(f.code, f.severity) for f in found] == [(code, severity)], (
            self.stdout + self.stderr
        )
        return found[0]

    def test_outcomes(self, target):
        """Returns the outcomes that this target's launch command, a `pytest -v`, has printed."""
        return pytest_outcomes((self.out / f"logs/{target}-launch.log").read_text())

    def assert_clean(self):
        loud = [f for cell in self.report.cells for f in cell.findings if f.severity != "note"]
        assert (self.code, loud) == (0, []), self.stdout + self.stderr

    def assert_refused(self, code, *words):
        """One line of message, and no report."""
        assert self.code == code, self.stdout + self.stderr
        (message,) = [line for line in self.stderr.splitlines() if line.startswith("kernelgate: ")]
        for word in words:
            assert word in message
        assert not (self.out / "report.json").exists()


class Workshop:
    def __init__(self, folder, quick_start=True):
        """A benchmark turns `quick_start` off, so that Python starts as it does for a user."""
        self.folder, self._quick_start = folder, quick_start
        self._made = 0

    def new_folder(self, name):
        self._made += 1
        folder = self.folder / f"{name}{self._made}"
        folder.mkdir()
        return folder

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def project(self, source="tiny", name="project"):
        litter = shutil.ignore_patterns("__pycache__", "build", "*.egg-info", "*.so")
        return shutil.copytree(PROJECTS / source, self.folder / name, ignore=litter)

    def kernelgate(self, *arguments, env=None, out=None, program=None):
        out = out or self.new_folder("out")
        run = self.plain(arguments[0], "--out", out, *arguments[1:], env=env, program=program)
        return replace(run, out=out)

    def plain(self, *arguments, env=None, program=None):
        """Runs kernelgate with these arguments and no others."""
        variables = os.environ | ({} if program else {"PYTHONPATH": str(ROOT / "harness")})
        variables |= {name: str(value) for name, value in (env or {}).items()}
        done = subprocess.run(
            [*(program or [sys.executable, "-m", "kernelgate"]), *map(str, arguments)],
            cwd=self.folder,
            env=with_quick_start(variables) if self._quick_start else variables,
            capture_output=True,
            text=True,
        )
        # What `exec` runs may have a traceback of its own.
        assert OUR_TRACEBACK not in done.stderr, done.stderr
        assert arguments[0] == "exec" or "Traceback (most" not in done.stderr, done.stderr
        return Run(done.returncode, done.stdout, done.stderr, self.folder / "reports")

    def both_ways(self, *arguments):
        """`kernelgate run`, with which the same run with --fast must agree."""
        full, fast = (self.kernelgate("run", *arguments, *more) for more in ([], ["--fast"]))
        for cell in full.report.cells:
            if cell.check in ("symbols", "import", "ops"):
                other = fast.report.cell(cell.target, cell.check)
                assert (other.status, other.findings) == (cell.status, cell.findings), fast.stdout
        assert fast.row("build") == full.row("build"), fast.stdout
        return full

    def execute(self, target, *command, env=None, emulate=True):
        options = [] if emulate else ["--no-emulate"]
        return self.kernelgate("exec", "--target", target, *options, "--", *command, env=env)

    def python(self, target, source, *arguments, **options):
        script = self.write("script.py", textwrap.dedent(source).lstrip())
        return self.execute(target, sys.executable, script, *arguments, **options)

    def program(self, source, images=("sm_90",), *flags):
        """A CUDA program that can use the runtime and the driver."""
        lib = toolkit() / "lib"
        links = ["-cudart=shared", f"-Xlinker=-rpath={lib}", f"-L{lib}/stubs", "-lcuda", *flags]
        return self._compile([toolkit() / "bin/nvcc", *gencodes(images)], source, ".cu", "a", links)

    def _compile(self, command, source, suffix, name, flags):
        texts = source if isinstance(source, dict) else {f"code{suffix}": source}

        def make(folder):
            for file, text in texts.items():
                (folder / file).write_text(text)
            subprocess.run([*command, *texts, "-o", name, *map(str, flags)], cwd=folder, check=True)

        folder, inputs = self.new_folder("compile"), list(map(_identity, flags))
        # What links a library of this run's may hold its path.
        if any(str(self.folder.parent) in each for each in inputs):
            make(folder)
        else:
            kept = caches.fixture([_compilers(), command, texts, name, inputs], make)
            shutil.copytree(kept, folder, dirs_exist_ok=True, copy_function=shutil.copy)
        return folder / name

    def cxx(self, source, *flags, name="lib.so", torch=False):
        """With `torch`, the source can use the tiny project's `def` and `impl`."""
        if torch:
            flags = (
                *(f"-I{TORCH.folder}/include", f"-I{PROJECTS}/tiny/csrc"),
                *(f"-L{TORCH.folder}/lib", "-Wl,--no-as-needed", "-ltorch_cpu", "-lc10", *flags),
            )
        command = ["c++", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
        return self._compile(command, source, ".cpp", name, flags)

    def nvcc(self, source=KERNEL, images=("sm_90",), *flags, name="lib.so"):
        command = [toolkit() / "bin/nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=shared"]
        return self._compile([*command, *gencodes(images)], source, ".cu", name, flags)

    def ptx(self, source, arch="compute_90", *flags):
        command = [toolkit() / "bin/nvcc", "-ptx", f"-arch={arch}"]
        return self._compile(command, source, ".cu", "code.ptx", flags).read_bytes()

    def wheel(self, files, requires=(), tag=TAG):
        """`files` maps each path to a file, or to its text."""
        wheel = self.new_folder("wheel") / f"tiny-1.0-{tag}.whl"
        lines = ["Name: tiny", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
        info = {
            "tiny-1.0.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""]),
            "tiny-1.0.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        }
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in ({"tiny/__init__.py": ""} | files | info).items():
                archive.writestr(
                    name, content.read_bytes() if isinstance(content, Path) else content
                )
        return wheel

    def check_wheel(self, files, check, *options, matrix="", requires=(), env=None):
        """`kernelgate run` on a wheel of these files, for sm90."""
        return self.kernelgate(
            *("run", self.write("matrix.toml", matrix), "--target=sm90", f"--check={check}"),
            *("--wheel", self.wheel(files, requires), *options),
            env=env,
        )

    def environment_without(self, *prefixes):
        """A Python that has this one's packages, less those whose names start so."""
        venv = self.new_folder("venv")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (site,) = venv.glob("lib/*/site-packages")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(prefixes) and entry.suffix != ".pth":
                (site / entry.name).symlink_to(entry)
        return venv / "bin" / "python", site
