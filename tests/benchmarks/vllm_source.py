"""`--fast` on vLLM's source, for three targets on two cores.

The build uses GCC 13, and leaves out the parts whose sources no package holds. The time of full
builds is estimated from a seeded sample of the compiles, whose times vary a hundredfold, so the
ratio is rough. The run with no change is the median of three, and the others are one each. The
targets share only a third of their compiles, since vLLM's headers and CUTLASS kernels differ.
"""

import json
import os
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import vllm_inputs
from kernelgate.support.files import empty_dir, remove

SAMPLE = 12


def timed(command, **options):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - start


def compiles_of(cache):
    """Yields ninja's compile steps. Outside a build, the wrapper passes them to the compilers."""
    ninja = vllm_inputs.python().with_name("ninja")
    for file in sorted(cache.glob("work/*/*/tree/build/*/build.ninja")):
        steps = json.loads(subprocess.check_output([ninja, "-C", file.parent, "-t", "compdb"]))
        built = (each for each in steps if (file.parent / each["output"]).exists())
        yield from (each for each in built if each["output"].endswith(".o") and each["command"])


def full_estimate(cache, env, scratch):
    """Seconds on two cores, from a seeded sample of all targets' compiles, and a word on it."""
    every = list(compiles_of(cache))

    def compile_in_full(step):
        command = step["command"].replace(step["output"], f"{scratch}/{id(step)}.o")
        return timed(command, shell=True, cwd=step["directory"], env=env, stderr=subprocess.DEVNULL)

    with ThreadPoolExecutor(2) as pool:
        times = list(pool.map(compile_in_full, random.Random(0).sample(every, SAMPLE)))
    total, error = (f(times) * len(every) / 2 for f in (statistics.mean, statistics.stdev))
    seconds = ", ".join(f"{each:.0f}" for each in sorted(times))
    word = f"{SAMPLE} of {len(every)} compiles took {seconds} s"
    return total, f"{word}; the standard error is {error / SAMPLE**0.5:.0f} s."


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    env, project = vllm_inputs.source_variables(), vllm_inputs.source()
    remove(vllm_inputs.CACHE)
    out = empty_dir(project.with_name("reports"))

    def run():
        command = [vllm_inputs.python(), "-m", "kernelgate", "run", project, "--fast", "--out", out]
        return timed(command, env=env)

    cold, again = run(), statistics.median(run() for _ in range(3))
    with (project / "csrc/layernorm_kernels.cu").open("a") as file:
        file.write("\nint edited_for_the_benchmark() { return 1; }\n")
    edited = run()
    print(
        f"Cold: {cold:.0f} s. One .cu edited: {edited:.0f} s. No change: {again:.1f} s.", flush=True
    )
    full, sample = full_estimate(vllm_inputs.CACHE, env, out)
    print(f"Full builds, estimated: {full:.0f} s, {full / cold:.1f} times the cold run. {sample}")


if __name__ == "__main__":
    main()
