"""`--affected` on vLLM's source, beside a run of all the tests that it chooses from, on two cores.

The tests are those of the matrix file that have no size of 2,048 or more: every case in the file that
tests the edited kernel, and four cases of each other function. Each run has two workers, and is made
once. A build fills the cache of objects, and the baseline is the peer.
"""

import argparse
import os
import subprocess
import time
from collections import Counter

import vllm_inputs
from kernelgate.report.storage import read_report
from kernelgate.support.files import empty_dir
from workshop import edit


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", action="append", default=[])
    options, _ = parser.parse_known_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    env, project = vllm_inputs.source_variables(), vllm_inputs.source()
    vllm_inputs.sample_tests(project, whole="test_activation.py")
    workers = vllm_inputs.allow_workers(project)
    reports = empty_dir(project.with_name("reports"))

    def run(name, *more):
        out, start, before = reports / name.replace(" ", "-"), time.perf_counter(), os.times()
        command = [vllm_inputs.python(), "-m", "kernelgate", "run", project, "--fast", "--verbose"]
        command += ["--check=symbols,ops,launch", *(f"--target={t}" for t in options.target)]
        with out.with_suffix(".log").open("w") as log:
            subprocess.run([*command, "--out", out, *more], env=env, stdout=log, stderr=log)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"{name}: {time.perf_counter() - start:.0f} s, and {cpu:.0f} s of CPU time")
        for cell in (each for each in read_report(out).cells if each.check == "launch"):
            ran = Counter(test.outcome for test in cell.tests if not test.carried)
            carried = len(cell.tests) - ran.total()
            print(f"  {cell.target}: {cell.status}, {dict(ran)}, {carried} carried", flush=True)
        return out

    run("the build", "--", "--collect-only")
    since = "--affected", f"--baseline={run('baseline', *workers)}", *workers
    kernels = project / "csrc/activation_kernels.cu"
    edit(kernels, "namespace vllm {", "// A comment.\nnamespace vllm {")
    run("a comment", *since)
    vllm_inputs.spoil_silu_on_sm121(project)
    run("a kernel on sm121", *since)


if __name__ == "__main__":
    main()
