"""How soon vLLM's report.html is ready, beside a page with no kernels. Prints a Markdown table.

Headless Chromium loads the page of vLLM's audit until its search is ready. The peer is the same
report with no kernels. Each time is a median of five.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import chromium
import kernelgate
from downloads import Downloads
from kernelgate.render.output import prepare_output, write_report

ROUNDS = 5
SEARCH = """const field = document.querySelector("input");
field.value = "marlin";
field.dispatchEvent(new Event("input", { bubbles: true }));
return document.body.offsetHeight;"""


def seconds(driver, folder):
    """Until it has loaded and its search is ready, and then for the first search."""
    driver.get("about:blank")
    start = time.perf_counter()
    driver.get((folder / "report.html").as_uri())
    while driver.find_elements("css selector", "form[hidden]"):
        time.sleep(0.01)
    ready = time.perf_counter()
    if driver.find_elements("css selector", "form"):
        driver.execute_script(SEARCH)
    return ready - start, time.perf_counter() - ready


def main(folder):
    report = kernelgate.audit(Downloads().wheel("vllm", "0.33.0"), out=folder / "whole")
    write_report(replace(report, libraries=()), prepare_output(folder / "bare"))
    with chromium.start() as driver:
        rounds = [[seconds(driver, folder / n) for n in ("whole", "bare")] for _ in range(ROUNDS)]
    (whole, search), (bare, _) = (
        map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
    )
    kernels = sum(len(library.kernels or ()) for library in report.libraries)
    size = (folder / "whole/report.html").stat().st_size / 1e3
    print("| kernels | kB | ready | with no kernels | times as long | first search |")
    print("|---|---|---|---|---|---|")
    print(
        f"| {kernels:,} | {size:.0f} | {whole:.2f} s | {bare:.2f} s | {whole / bare:.1f} | {search:.2f} s |"
    )


if __name__ == "__main__":
    if not chromium.is_installed():
        sys.exit(chromium.ADVICE)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
