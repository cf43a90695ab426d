"""Every kernel test of vLLM's matrix file on one target, in eight shards, and two workers beside one.

Each shard has two workers on two cores, and no baseline. Together they take long, so `--resume` keeps
the reports of the runs that have ended. The first shard then runs again with one worker on one core.
"""

import argparse
import os
import statistics
import subprocess
import time
from collections import Counter

import vllm_inputs
from kernelgate.report.storage import read_report
from kernelgate.support.files import empty_dir

SHARDS = 8


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", default="sm121")
    parser.add_argument("--resume", action="store_true")
    options, _ = parser.parse_known_args()
    cores = sorted(os.sched_getaffinity(0))
    env, project = vllm_inputs.source_variables(), vllm_inputs.source()
    workers = vllm_inputs.allow_workers(project)
    reports = project.with_name("shards")
    if not options.resume:
        empty_dir(reports)
    kernelgate = [vllm_inputs.python(), "-m", "kernelgate"]

    def run(name, on, *more):
        """Returns the seconds that the launch check took."""
        command = ["taskset", "-c", ",".join(map(str, on)), *kernelgate, "run", project, "--fast"]
        command += ["--check=launch", f"--target={options.target}", "--out", reports / name]
        if not (reports / name / "report.json").exists():
            with (reports / f"{name}.log").open("w") as log:
                subprocess.run([*command, *more], env=env, stdout=log, stderr=log)
        cell = read_report(reports / name).cell(options.target, "launch")
        outcomes = dict(Counter(test.outcome for test in cell.tests))
        print(f"{time.strftime('%X')} {name}: {cell.seconds:.0f} s, {outcomes}", flush=True)
        return cell.seconds

    times = [
        run(f"shard-{k}", cores[:2], f"--shard={k}/{SHARDS}", *workers)
        for k in range(1, SHARDS + 1)
    ]
    parts = [reports / f"shard-{number}" for number in range(1, SHARDS + 1)]
    subprocess.run([*kernelgate, "report", *parts, "--out", reports / "joined"], env=env)
    print(f"The shards take {2 * sum(times) / 3600:.2f} core-hours, and the slowest", end=" ")
    print(f"{max(times) / statistics.mean(times):.2f} times the mean.", flush=True)

    alone = run("one-core", cores[:1], f"--shard=1/{SHARDS}")
    print(f"Two workers are {alone / times[0]:.2f} times as fast as one core.")


if __name__ == "__main__":
    main()
