"""The virtual sm90 beside a real SM90 GPU: the same calls must make the same launches."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import kernelgate
from kernelgate.binary.package import install_wheel
from kernelgate.checks.sessions.launch_findings import is_torchs
from kernelgate.cuda.discovery import find_gpu
from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session
from workshop import ROOT, toolkit

HERE, TARGET = Path(__file__).parent, Target(90)
LIBRARIES = ("-lcublas", "-lcublasLt", "-lnccl")
# The driver takes an address that is reserved and not mapped for the host's, and crashes on it.
NOT_IMITATED = {"value_at((void*)range)": "1"}
FIELDS = ("symbol", "grid", "block", "shared_memory", "error", "op")


def launches_by_call(site, log, gpu):
    """aten's own kernels are left out: on the virtual GPU, the CPU does their work."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest"]
    with open_session(TARGET, os.environ | {"PYTHONPATH": str(site)}, log, gpu) as session:
        subprocess.run([*command, HERE / "calls.py"], env=session.env, check=True)
    calls = {}
    for launch in map(json.loads, log.read_text().splitlines()):
        if not is_torchs(launch["library"]):
            calls.setdefault(launch["test"], []).append([launch.get(name) for name in FIELDS])
    return calls


def build_probe(folder, name):
    program, lib = folder / name, toolkit() / "lib"
    flags = ["-arch=sm_90", "-cudart=shared", f"-Xlinker=-rpath={lib}", f"-L{lib}/stubs", "-lcuda"]
    flags += LIBRARIES if name in ("libraries", "engines") else ()
    subprocess.run([toolkit() / "bin/nvcc", HERE / f"{name}.cu", *flags, "-o", program], check=True)
    return program


def answers(commands, env):
    runs = (subprocess.run(command, env=env, stdout=-1, text=True) for command in commands)
    # cuBLAS prints its complaints between the rows.
    lines = (line for run in runs for line in run.stdout.splitlines()[1:] if "\t" in line)
    return dict(line.split("\t", 1) for line in lines) | NOT_IMITATED


def differences(real, virtual):
    names = [name for name in real | virtual if real.get(name) != virtual.get(name)]
    for name in names:
        print(f"{name}\n  real:    {real.get(name)}\n  virtual: {virtual.get(name)}")
    return len(names)


def main(folder):
    gpu = find_gpu(TARGET.capability, os.environ) or sys.exit("This needs an SM90 GPU.")
    names = ("launches", "captures", "misuse", "libraries", "engines")
    launches, *others = (build_probe(folder, name) for name in names)
    commands = [[launches], [launches, "corners"], *others]
    rows = answers(commands, os.environ | {"CUDA_VISIBLE_DEVICES": gpu.selector})
    with open_session(TARGET, os.environ) as session:
        wrong_rows = differences(rows, answers(commands, session.env))

    os.environ["LLM_KERNELS_PORTABLE_MLA"] = "1"
    kernelgate.run(ROOT / "kernels", targets=[str(TARGET)], checks=["build"], out=folder)
    site = install_wheel(next(folder.glob("wheels/*/*.whl")), folder / "site").root
    real, virtual = (launches_by_call(site, folder / "log", each) for each in (gpu, None))
    wrong_calls = differences(real, virtual)
    kinds = Counter(name.partition("::test_")[2].partition("[")[0] for name in real)
    print(f"{gpu.name}: {wrong_rows} of {len(rows)} rows of the tables differ.")
    print(
        f"{wrong_calls} of {len(real)} calls differ, with {sum(map(len, real.values()))} launches."
    )
    print(dict(kinds))
    return int(bool(wrong_rows or wrong_calls or not real))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
