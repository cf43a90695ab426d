"""Records what an SM90 GPU and compute-sanitizer make of the faults of tests/sanitizer."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER, TABLE = (
    Path(__file__).parents[1] / "sanitizer",
    Path(__file__).parent / "sm90/sanitizer.tsv",
)
SOURCE = (FOLDER / "faults.cu").read_text()
TOOLS = ("memcheck", "initcheck", "racecheck", "synccheck")
ON_TENSORS = re.findall(r"^def (\w+)\(\):", (FOLDER / "on_tensors.py").read_text(), re.M)
PATIENCE = 30


def marked_lines(name, source=SOURCE):
    """The number of each line of that kernel that ends in a comment, by that comment."""
    start = source.index(f"KERNEL({name})")
    lines = source[start : source.index("\n}\n", start)].splitlines()
    found = enumerate(lines, source[:start].count("\n") + 1)
    return {line.rpartition("  // ")[2]: number for number, line in found if "  // " in line}


# Each case, and the code of its finding.
CASES = {
    name: next(code for code in marked_lines(name) if code != "other")
    for name in re.findall(r"^    CASE\((\w+)", SOURCE, re.M)
}


def output(*command, seconds=PATIENCE):
    command = ["timeout", "--signal=KILL", seconds, *command]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout


def complaints(tool, *command, seconds=PATIENCE):
    """Without the errors that the runtime's calls return, which the program sees by itself."""
    options = "--tool", tool, "--report-api-errors=no", "--print-limit=0"
    text = output("compute-sanitizer", *options, *command, seconds=seconds)
    lines = [line for line in text.splitlines() if line.startswith("=====")]
    words = r"Invalid|Uninitialized|Race reported|hazard detected|Barrier error|Trace/breakpoint"
    return "\n".join(lines) if re.search(f"{words}|ERROR SUMMARY: [1-9]", text) else ""


def plain_row(program, name):
    """A kernel that is known to hang is not given to a GPU."""
    if CASES[name] == "kernel-hang":
        return name, "not run", "not run", "not run"
    error = output(program, 1, name).partition("\t")[2].strip() or "hangs"
    said = {
        bad: [t for t in TOOLS if complaints(t, program, bad, name)]
        if error != "hangs" or not bad
        else ["synccheck"] * bool(complaints("synccheck", program, bad, name))
        for bad in (1, 0)
    }
    return name, error, *(" ".join(said[bad]) or "none" for bad in (1, 0))


def tensor_rows(ptx, pool):
    command = sys.executable, FOLDER / "on_tensors.py", ptx
    finished = output(*command, 1, seconds=200).split()
    runs = {
        (tool, bad): pool.submit(complaints, tool, *command, bad, seconds=200)
        for tool in TOOLS
        for bad in (1, 0)
    }
    for name in ON_TENSORS:
        said = ([t for t in TOOLS if name in runs[t, bad].result()] for bad in (1, 0))
        error = "cudaSuccess" if name in finished else "fails"
        yield f"{name}, on tensors", error, *(" ".join(each) or "none" for each in said)


def main(folder):
    if not all(map(shutil.which, ("nvcc", "compute-sanitizer"))):
        sys.exit("This needs a CUDA toolkit's nvcc and compute-sanitizer on PATH.")
    nvcc = ["nvcc", "-arch=sm_90", "-lineinfo", FOLDER / "faults.cu", "-o"]
    subprocess.run([*nvcc, folder / "faults"], check=True)
    subprocess.run([*nvcc, folder / "faults.ptx", "-ptx"], check=True)
    with ThreadPoolExecutor(min(8, os.cpu_count())) as pool:
        rows = list(pool.map(lambda name: plain_row(folder / "faults", name), CASES))
        rows += tensor_rows(folder / "faults.ptx", pool)
    head = "case", "the GPU's error", "tools that report it", "tools that report its healthy twin"
    TABLE.write_text("".join("\t".join(row) + "\n" for row in (head, *rows)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
