"""vLLM's wheel and its source package, with what they need, all from package registries."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

from downloads import Downloads
from kernelgate.nox import requirements
from workshop import ROOT, edit

VERSION = "0.33.0"
MATRIX = ROOT / "matrices" / "vllm.toml"
CACHE = Downloads.folder / "vllm-work" / "cache"
TEST_TOOLS = ("pytest", "pytest-asyncio", "tblib")

# This script stops the server once the server has answered.
CLIENT = """
import socket, subprocess, sys, time, httpx
with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
server = subprocess.Popen([*sys.argv[1:], "--host=127.0.0.1", f"--port={port}"])
while server.poll() is None:
    try:
        request = {"prompt": "The capital of France is", "max_tokens": 8, "ignore_eos": True}
        answer = httpx.post(f"http://127.0.0.1:{port}/v1/completions", json=request, timeout=600, trust_env=False)
        print("tokens:", answer.json()["usage"]["completion_tokens"])
        server.terminate(), server.wait()
    except httpx.ConnectError:
        time.sleep(1)
"""
# This plugin keeps the cases that have no size of 2,048 or more. Outside the file WHOLE, it keeps
# only four cases of each test function, evenly spread.
SAMPLE = """
import collections
def is_small(item):
    values = getattr(item, "callspec", None) and item.callspec.params.values() or ()
    return not any(isinstance(value, int) and value >= 2048 for value in values)
def pytest_collection_modifyitems(items):
    groups = collections.defaultdict(list)
    for item in filter(is_small, items):
        groups[item if item.path.name == WHOLE else item.function].append(item)
    items[:] = [each[at * len(each) // 4 + at % max(1, len(each) // 4)] for each in groups.values() for at in range(4) if len(each) >= 4]
    items += [item for each in groups.values() if len(each) < 4 for item in each]
"""


@functools.cache
def python():
    """One of its own, since vLLM pins its torch."""
    wanted = [f"vllm=={VERSION}", *requirements("build", "eval"), *TEST_TOOLS]
    return Downloads().python(f"vllm-{VERSION}", *wanted)


def installed():
    return next(python().parents[1].glob("lib/python*/site-packages/vllm"))


def variables():
    """Under which `python()` finds its programs, and this checkout's kernelgate."""
    return os.environ | {
        # This variable names the running test, and any variable that changes would start a build anew.
        "PYTEST_CURRENT_TEST": "",
        "PATH": f"{python().parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "harness"),
        "VLLM_NO_USAGE_STATS": "1",
    }


def gcc_13():
    """The variables that choose conda-forge's. They need its libstdc++ when they run, too."""
    folder = Downloads().conda("gcc-13", f"gxx_linux-{platform.machine().removeprefix('x86_')}=13")
    prefix = folder / "bin" / f"{platform.machine()}-conda-linux-gnu-"
    compilers = {"CC": f"{prefix}gcc", "CXX": f"{prefix}g++"}
    return compilers | {"LD_LIBRARY_PATH": str(folder / "lib")}


def cutlass():
    """Headers of 4.8, which vLLM's wheel ships. The generators and examples are NVIDIA's 4.2."""
    wheel = Downloads().wheel("nvidia-cutlass", "4.2.0.0")
    folder = wheel.parent / "cutlass"
    if not (folder / "examples").exists():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder / "python")
        (folder / "examples").symlink_to("python/cutlass_library/source/examples")
    headers = installed() / "third_party" / "fmha_sm100" / "cutlass"
    return {
        "VLLM_CUTLASS_SRC_DIR": str(folder),
        "CMAKE_ARGS": f"-DCUTLASS_DIR={folder} -DCUTLASS_INCLUDE_DIR={headers}/include "
        f"-DCUTLASS_TOOLS_UTIL_INCLUDE_DIR={headers}/tools/util/include",
    }


def source():
    """A fresh copy at its usual place, with the shipped matrix file and its modules."""
    folder = CACHE.with_name(f"vllm-{VERSION}")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(Downloads().source("vllm", VERSION), folder)
    for module in MATRIX.parent.glob("vllm_*.py"):
        shutil.copy(module, folder)
    shutil.copy(MATRIX, folder / "kernelgate.toml")
    return folder


def source_variables():
    triton_kernels = installed() / "third_party" / "triton_kernels"
    own = {"TRITON_KERNELS_SRC_DIR": str(triton_kernels), "KERNELGATE_CACHE": str(CACHE)}
    return variables() | gcc_13() | cutlass() | own


def gsm8k():
    assert os.environ.get("KERNELGATE_GSM8K"), "Name gsm8k's data in KERNELGATE_GSM8K."
    return Path(os.environ["KERNELGATE_GSM8K"])


def make_models(source):
    subprocess.run([python(), source / "vllm_models.py"], env=variables(), check=True)


def gate(shop, source, *options):
    program = [python(), "-m", "kernelgate"]
    return shop.kernelgate(
        "run", source, "--fast", *options, env=source_variables(), program=program
    )


def emulated_cell(run, target, check):
    cell = run.report.cell(target, check)
    print(f"\n{target}, {cell.seconds:.0f} s:", cell.summary, *(v.summary for v in cell.variants))
    assert (run.code, cell.status, cell.evidence) == (0, "pass", "emulated"), run.stdout
    return cell


def set_command(source, *words):
    """In place of the matrix file's own, for `launch`."""
    file, command = source / "kernelgate.toml", f"command = {json.dumps(list(map(str, words)))}"
    file.write_text(re.sub(r"(?ms)^command = .*?^]", lambda _: command, file.read_text(), count=1))


def named_ops(shop, source, run, target):
    """Returns the ops that an accuracy drop names, once its reproducer has shown the fault too."""
    finding = run.only(target, "accuracy", "accuracy-drop")
    print(finding.message)
    set_command(source, "python", "-m", "kernelgate.probes.replay", run.out / finding.reproducer)
    again = gate(shop, source, "--check=launch", f"--target={target}")
    assert "\ndeparts: " in (again.out / f"logs/{target}-launch.log").read_text()
    return finding.items


def sample_tests(source, only="", whole=""):
    """A file of ours in vLLM's folder chooses the sample of tests."""
    (source / "sample.py").write_text(f"WHOLE = {whole!r}{SAMPLE}")
    edit(
        source / "kernelgate.toml",
        '"vllm_plugin",',
        f'"vllm_plugin", "-v", "-p", "sample", "-k", {json.dumps(only)},',
    )


def allow_workers(source):
    """Lets the command have pytest-xdist, and returns the arguments for two workers."""
    edit(source / "kernelgate.toml", '"tblib"]', '"tblib", "pytest-xdist"]')
    return "--", "-n2", "--dist=worksteal"


def spoil_silu_on_sm121(source):
    right = "  fval.y = fval.y / (1.0f + expf(-fval.y * alpha));\n"
    wrong = f"{right}#if __CUDA_ARCH__ >= 1200\n  fval.x *= 1.01f, fval.y *= 1.01f;\n#endif\n"
    edit(source / "csrc/activation_kernels.cu", right, wrong)
