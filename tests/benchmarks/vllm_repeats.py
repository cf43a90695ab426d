"""False alarms of the limits on vLLM: the unchanged source, on ten other sets of questions.

Each set starts at a later question of gsm8k's test split than the one before, and shares none with
it or with the first questions, on which the limits were set. KERNELGATE_GSM8K names the data.
"""

import argparse
import shutil
import subprocess

import vllm_inputs
from kernelgate.report.storage import read_report
from kernelgate.support.files import empty_dir

SETS, APART = 10, 100


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", default="sm121")
    parser.add_argument("--variant", action="append")
    options, _ = parser.parse_known_args()
    project, data = vllm_inputs.source(), vllm_inputs.gsm8k()
    vllm_inputs.make_models(project)
    folder = empty_dir(project.with_name("repeats"))
    shutil.copy(data / "train.jsonl", folder)
    rows = (data / "test.jsonl").read_text().splitlines(keepends=True)
    env = vllm_inputs.source_variables() | {"KERNELGATE_GSM8K": str(folder)}
    command = [vllm_inputs.python(), "-m", "kernelgate", "run", project, "--fast"]
    command += ["--check=accuracy", f"--target={options.target}"]
    command += [f"--variant={name}" for name in options.variant or ("smollm2", "nvfp4-cutlass")]
    for number in range(1, SETS + 1):
        (folder / "test.jsonl").write_text("".join(rows[number * APART :][:APART]))
        out = folder / str(number)
        subprocess.run([*command, "--out", out], env=env, capture_output=True)
        for variant in read_report(out).cell(options.target, "accuracy").variants:
            figures = variant.metrics
            shares = [figures[kl] / figures[f"{kl}_limit"] for kl in ("kl", "decode_kl")]
            shares.append(max(abs(op.value) / op.limit for op in variant.ops))
            print(f"set {number}, {variant.name}: {variant.status};", end=" ")
            print("prefill {:.2f}, decode {:.2f} and ops {:.2f} of a limit".format(*shares))


if __name__ == "__main__":
    main()
