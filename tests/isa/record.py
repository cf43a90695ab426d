"""Records what a real SM90 GPU gives for each form and each random kernel."""

import csv
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from emulated import HEAD, three
from isa import forms, random_kernels
from isa.candidates import FAMILIES

RECORDINGS = Path(__file__).parents[1] / "hardware" / "sm90"


def recorded(name):
    with (RECORDINGS / f"isa-{name}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def differing(rows, launch, alone=False):
    wanted = {row["form"]: row["sha256"] for row in rows}
    assert wanted
    return [
        form
        for batch in forms.batches(list(wanted))
        for form, outputs in zip(batch, forms.results(batch, launch, alone), strict=True)
        if forms.fingerprint(outputs) != wanted[form]
    ]


class Gpu:
    def __init__(self):
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.modules = {}

    def call(self, name, *arguments):
        assert not (code := getattr(self.driver, name)(*arguments)), f"{name} returns {code}"

    def launch(self, ptx, name, grid, block, *arguments):
        """Launches a kernel on the GPU, with the arguments of `emulated.launch`."""
        if ptx not in self.modules:
            self.modules[ptx] = ctypes.c_void_p()
            self.call("cuModuleLoadData", ctypes.byref(self.modules[ptx]), ptx.encode())
        function, values, copies = ctypes.c_void_p(), [], []
        self.call("cuModuleGetFunction", ctypes.byref(function), self.modules[ptx], name.encode())
        for each in arguments:
            if isinstance(each, np.ndarray):
                copies.append(
                    (each, there := ctypes.c_uint64(), size := ctypes.c_size_t(each.nbytes))
                )
                self.call("cuMemAlloc_v2", ctypes.byref(there), size)
                self.call("cuMemcpyHtoD_v2", there, each.ctypes, size)
            values.append(
                there
                if isinstance(each, np.ndarray)
                else ctypes.create_string_buffer(each.tobytes())
            )
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", function, *three(grid), *three(block), 0, None, pointers, None)
        for array, there, size in copies:
            self.call("cuMemcpyDtoH_v2", array.ctypes, there, size)
            self.call("cuMemFree_v2", there)


def accepted(candidates, ptxas, arch="sm_90a", head=HEAD):
    """ptxas names every line that it refuses, but for a syntax error, at which it stops."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "forms.ptx").write_text(forms.write(candidates, head=head)[0])
        command = [ptxas, f"-arch={arch}", "-O0", "forms.ptx"]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    refused = {
        int(line) - forms.FIRST_LINE
        for line in re.findall(r"line (\d+); (?:error|fatal)", said.stderr)
    }
    assert refused or not said.returncode, said.stderr
    kept = [form for at, form in enumerate(candidates) if at not in refused]
    return accepted(kept, ptxas, arch, head) if refused else kept


def random_ptx(nvcc, seeds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "random.cu").write_text(random_kernels.source(seeds))
        subprocess.run([nvcc, "-arch=sm_90", "-w", "-ptx", "random.cu"], cwd=folder, check=True)
        return Path(folder, "random.ptx").read_text()


def record(folder, toolkit):
    """Returns all that the GPU gave for each form."""
    gpu, exact, approximate, everything = Gpu(), ["family\tform\tsha256"], ["form\tresults"], {}
    for family in FAMILIES:
        for batch in forms.batches(accepted(list(dict.fromkeys(family())), toolkit / "bin/ptxas")):
            for form, outputs in zip(batch, forms.results(batch, gpu.launch), strict=True):
                everything[form] = np.hstack(outputs)
                if forms.is_approximate(form):
                    approximate.append(f"{form}\t{forms.sample(outputs[0]).tobytes().hex()}")
                else:
                    exact.append(f"{family.__name__}\t{form}\t{forms.fingerprint(outputs)}")
    seeds = range(random_kernels.KERNELS)
    ptx = random_ptx(toolkit / "bin/nvcc", seeds)
    kernels = [
        f"{seed}\t{forms.fingerprint(random_kernels.results(ptx, seed, gpu.launch))}"
        for seed in seeds
    ]
    for name, lines in (
        ("exact", exact),
        ("approximate", approximate),
        ("random", ["seed\tsha256", *kernels]),
    ):
        (folder / f"isa-{name}.tsv").write_text("\n".join([*lines, ""]))
    return everything


if __name__ == "__main__":
    from workshop import toolkit

    print(f"Recorded {len(record(Path(*sys.argv[1:] or [RECORDINGS]), toolkit()))} forms.")
