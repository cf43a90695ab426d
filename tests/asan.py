"""Runs tests with kernelgate's C built under AddressSanitizer and UndefinedBehaviorSanitizer.

Usage: PYTHONPATH=tests python -m asan [PYTEST ARGUMENTS]

With no arguments it runs SELECTION. Every process writes its reports to one folder, so a report
fails the run even if a test expects that process to die. The compiler is GCC.

ASan's runtime must come ahead of the C library in each process that loads our C. pytest preloads
it, and the virtual GPU's library brings it along. Other processes go without, since nvcc and the
demangler do not survive it. For the same reason, no test can run nvcc on the virtual GPU here.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from caches import KEPT, ROOT
from kernelgate.emulator.runtime import runtime_library
from kernelgate.support.c_library import run_compiler
from kernelgate.support.files import cache_dir, digest, write_script
from kernelgate.virtual.host import libraries

# These tests reach the most C for their time.
SELECTION = [
    "tests/emulator/test_asynchronous.py",
    "tests/emulator/test_features.py",
    "--deselect=tests/emulator/test_features.py::test_a_lock_whose_holder_waits_for_its_own_warp_is_no_hang",
    "tests/sanitizer/test_copies.py::test_no_copy_is_a_fault",
    "tests/sanitizer/test_end_pointers.py",
    "tests/sanitizer/test_faults.py::test_a_fault_is_one_error_at_its_line",
    "tests/sanitizer/test_faults.py::test_tensors_are_checked_within_torchs_pool_and_the_program_goes_on",
    "tests/sanitizer/test_host_code.py::test_each_fault_is_one_error_at_its_lines_and_its_twin_is_clean[sm90]",
    "tests/sanitizer/test_streams.py",
    "tests/sanitizer/test_twins.py",
    "tests/virtual/test_autotuning.py::test_each_configuration_is_tried_once_and_no_choice_is_stored",
    "tests/virtual/test_emulation.py::test_every_way_in_gives_real_values",
    "tests/virtual/test_engine_calls.py::test_each_fault_is_found",
    "tests/virtual/test_hardware.py::test_graphs_pools_pitches_occupancy_and_batches_get_the_real_answers",
    "tests/virtual/test_hardware.py::test_every_misuse_gets_the_real_answer",
    "tests/virtual/test_hardware.py::test_every_row_gets_the_real_answer",
    "tests/virtual/test_native.py::test_a_deep_stack_of_contexts_loses_none",
    "tests/virtual/test_serving.py::test_mapped_memory_ipc_cublas_and_nccl_call_by_call",
    "tests/virtual/test_serving.py::test_nvidia_smi_answers_for_the_target_and_names_what_it_lacks",
]
ASAN_OPTIONS = (
    # Python frees little at its exit.
    "detect_leaks=0",
    # ASan's own test of the order does not know auxiliary libraries. FAULTY tests the order.
    "verify_asan_link_order=0",
    # A warp split is a copy of a stack, so its variables must not move to ASan's fake stack.
    "detect_stack_use_after_return=0",
    # Running out of memory is an error that the C handles.
    "allocator_may_return_null=1",
)
# Beside ASan, GCC's UBSan prints a report to stderr, and only its summary line to the log_path.
UBSAN_OPTIONS = ("print_summary=1", "report_error_type=1", "print_stacktrace=1")
# A preloaded library with these two faults must give both reports, or silence would prove nothing.
FAULTS = ("invalid-shift-exponent", "heap-buffer-overflow")
FAULTY = """#include <stdlib.h>
static volatile int one = 1, result;
__attribute__((constructor)) static void misbehave(void) {
  result = 1 << (one + 31);
  result = ((char *)calloc(one, 1))[one];
}
"""


def pytest_collection_finish():
    """Keeps ASan from the tests' child processes. This module is a plugin of the run's pytest."""
    del os.environ["LD_PRELOAD"]


def library_path(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def write_compiler():
    """Writes the script that CC names, which instruments only kernelgate's own libraries.

    Triton runs CC too, and keeps what it builds. The script's path changes with its flags, since
    kernelgate's cache knows a compiler by that path.
    """
    flags = [
        "-g1",
        "-fno-omit-frame-pointer",
        "-fsanitize=address,undefined",
        # The dynamic linker puts an auxiliary library ahead of the library that names it.
        f"-Wl,--auxiliary={library_path('libasan.so')}",
        # ASan intercepts C++ exceptions, and needs libstdc++ to be loaded before it starts.
        "-Wl,--no-as-needed,-lstdc++",
    ]
    # A test that is marked `emulates` has no `gcc` on its PATH, so the script names GCC's path.
    gcc = shlex.quote(shutil.which("gcc"))
    text = f'case "$*" in *libkernelgate-*) set -- {shlex.join(flags)} "$@";; esac; exec {gcc} "$@"'
    script = cache_dir("asan") / f"{digest(text)}-gcc"
    write_script(script, text)
    return script


def run(command, preloaded, **options):
    """Returns the command's exit code, and the text of the reports of all its processes."""
    with tempfile.TemporaryDirectory(prefix="kernelgate-asan-") as reports:
        log = f"log_path={reports}/report"
        env = os.environ | {
            "LD_PRELOAD": ":".join(preloaded),
            "ASAN_OPTIONS": ":".join([*ASAN_OPTIONS, log]),
            "UBSAN_OPTIONS": ":".join([*UBSAN_OPTIONS, log]),
        }
        code = subprocess.run(command, cwd=ROOT, env=env, **options).returncode
        files = sorted(Path(reports).iterdir())
        return code, "".join(file.read_text(errors="replace") for file in files)


def unreported_faults():
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/libkernelgate-faulty.so"
        run_compiler(["-shared", "-fPIC", "faulty.c", "-o", library], {"faulty.c": FAULTY})
        _, reports = run(["true"], [library], stderr=subprocess.DEVNULL)
    return [fault for fault in FAULTS if fault not in reports]


def main(arguments):
    os.environ["KERNELGATE_CACHE"] = str(KEPT)
    os.environ["CC"] = shlex.quote(str(write_compiler()))
    for library in (runtime_library(), libraries.virtual()[0]):
        if b"__asan_report" not in library.read_bytes():
            return f"{library} was built without ASan."
    if missed := unreported_faults():
        return f"The sanitizers do not work here. They missed a planted {missed[0]}."
    options = "-p", "asan", "-n", "auto", "--dist", "loadgroup"
    command = [sys.executable, "-m", "pytest", *options, *(arguments or SELECTION)]
    code, reports = run(command, map(library_path, ("libasan.so", "libstdc++.so")))
    if reports:
        return f"{reports}\nASan or UBSan has reported the faults above."
    print("ASan and UBSan have reported nothing.")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
