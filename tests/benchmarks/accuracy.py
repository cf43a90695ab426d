"""The accuracy campaign: each change is compiled and judged. Prints Markdown tables.

The CUDA kernels run on an SM90 GPU, or else on the emulator. `--no-emulate` changes the CPU code.
`changes.py` lists the changes. The model is SmolLM2-135M-Instruct, and granite for the router's
ops. The limits were set on gsm8k's questions 0 to 7, and their 6 standard errors on 400 to 509, so
the campaign starts at question 200.

- `verdicts` judges each change on 8 questions. A slight fault moves its op's result by under 1%.
  `op` is the op's measure as a multiple of its limit, so over 1 fails.
- `repeats` runs the unchanged build on further sets of 8 questions, each with its own reference.
- `cost` times one verdict in fp32, with `answers = 0`. The peer is lm-eval's own command on the
  unpatched model, at 5 shots and 256 tokens in batches of 8. Its time is scaled to 250 answers.
- `answers` counts a fault as caught when it scores more than 0.08 below the unchanged build. On 32
  questions with CPU code, that catches one of four faults. The other faults have not been scored.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.changes import CHANGES
from kernelgate.checks.accuracy.questions import named_questions
from kernelgate.config.accuracy import Accuracy
from kernelgate.cuda.discovery import find_gpu
from workshop import Workshop, copy_kernels, edit, wheel_of

GPU = find_gpu("9.0", os.environ)
PARTS = ("verdicts", "answers", "cost", "repeats")
PATCH = {"patch": "llm_kernels.models:patch"}
VERDICT = PATCH | {"op-references": "llm_kernels.reference", "answers": 0}
FP8 = {"kv-cache-dtypes": ["fp8"], "options.kv_scale": 0.75}


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument(
        "--only", default="", help="the changes whose kind, op, model or words match"
    )
    parser.add_argument("--first", type=int, default=200, help="the limits were set on 0 to 7")
    parser.add_argument("--answers", type=int, default=250 if GPU else 16)
    parser.add_argument("--repeats", type=int, default=10 if GPU else 2, help="sets of questions")
    parser.add_argument("--shots", type=int, default=5, help="for `answers`; vLLM's is 5")
    parser.add_argument(
        "--jobs", type=int, default=3 if GPU else 1, help="`answers` takes 19 GiB of GPU for each"
    )
    parser.add_argument("--model", default=Accuracy.model)
    parser.add_argument("--moe-model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--dtypes", nargs="+", default=["fp32", "bf16"], help="for `verdicts`")
    parser.add_argument("--no-emulate", action="store_true", help="`answers` needs it, with no GPU")
    return parser.parse_args()


class Campaign:
    def __init__(self, folder, asked):
        self.asked, self.shop = asked, Workshop(folder, quick_start=False)
        data = named_questions() or sys.exit("Point KERNELGATE_GSM8K at gsm8k.")
        for split, rows in (("train", data["train"]), ("test", data["test"][asked.first :])):
            self.shop.write(f"data/{split}.jsonl", "\n".join(map(json.dumps, rows)))
        self.env = {"KERNELGATE_GSM8K": folder / "data"} | ({"OMP_NUM_THREADS": 1} if GPU else {})
        self.settings = {
            "dense": {"model": asked.model},
            "fp8": {"model": asked.model} | FP8,
            "moe": {"model": asked.moe_model},
        }
        self.changes = [c for c in CHANGES if re.search(asked.only, c.description)]
        self.changes = [c for c in self.changes if c.needs != "moe" or asked.moe_model]
        self.wheels = {}
        self.wheel(None)

    def scratch(self):
        return Workshop(Path(tempfile.mkdtemp(dir=self.shop.folder)))

    def wheel(self, change):
        if change not in self.wheels:
            shop = self.scratch()
            project = copy_kernels(shop)
            if change:
                file, old, new = change.edit(not self.asked.no_emulate)
                edit(project / "csrc" / file, old, new)
            run = shop.kernelgate("run", project, "--target=sm90", "--check=build")
            run.assert_clean()
            self.wheels[change] = wheel_of(run, "sm90")
        return self.wheels[change]

    def run(self, change, settings, **env):
        shop, wheel = self.scratch(), f"--wheel={self.wheel(change)}"
        lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
        matrix = shop.write("m.toml", "\n".join(["[accuracy]", *lines]))
        run = shop.kernelgate(
            "run",
            matrix,
            "--target=sm90",
            "--check=accuracy",
            wheel,
            *["--no-emulate"] * self.asked.no_emulate,
            env=self.env | env,
        )
        cell = run.report.cell("sm90", "accuracy")
        evidence = "gpu" if GPU else "virtual" if self.asked.no_emulate else "emulated"
        if (
            cell.status == "error"
            or not cell.variants
            or (cell.evidence != evidence and "args.device" not in settings)
        ):
            sys.exit(f"{change} was not measured.\n{run.stdout}")
        return cell

    def each(self, work, items):
        with ThreadPoolExecutor(self.asked.jobs) as pool:
            yield from zip(items, pool.map(work, items), strict=True)

    def verdicts(self):
        def judge(change):
            settings = VERDICT | self.settings[change.needs] | {"dtypes": self.asked.dtypes}
            return self.run(change, settings).variants

        header("kind", "op", "change", *self.asked.dtypes)
        counts = dict.fromkeys(["fp32", "bf16", "bf16, slight", "named", "false alarms"], (0, 0))

        def count(key, hit):
            counts[key] = counts[key][0] + hit, counts[key][1] + 1

        for change, variants in self.each(judge, self.changes):
            for dtype, variant in zip(self.asked.dtypes, variants, strict=True):
                failed = variant.status == "fail"
                slight = ", slight" if dtype == "bf16" and change.slight else ""
                count(dtype + slight if change.is_fault else "false alarms", failed)
                if failed and change.is_fault:
                    count("named", variant.ops[0].departs and variant.ops[0].op.endswith(change.op))
            row(change.kind, *change.columns, *(describe(v, change) for v in variants))
        print("\n" + "; ".join(f"{key}: {a} of {b}" for key, (a, b) in counts.items()))

    def answers(self):
        """On the MoE model, since the small one scores under 0.08 and so could never fail.

        On a GPU the same run gives our verdict. Elsewhere the model runs as an engine, which has
        none, because answering on the virtual GPU is several times slower.
        """
        count = self.asked.answers
        if not GPU and not self.asked.no_emulate:
            print("\n`answers` needs a GPU, or --no-emulate.")
            return
        if GPU:
            common = VERDICT | {"answers": count, "dtypes": "bf16", "batch-size": 64}
        else:
            common = PATCH | {"backend": "hf", "args.device": "cpu", "limit": count}
            common |= {"dtypes": "fp32", "batch-size": 32}
        common |= {"shots": self.asked.shots, "max-tokens": 256, "timeout": 6 * 3600}
        common |= self.settings["moe"]

        def score(run):
            change, fp8 = run
            return self.run(change, (common | FP8) if fp8 else common).variants[0]

        header("op", "fault", f"exact match on {count}", "within 0.08", "our verdict")
        # The others would not run: this model never calls that op, and it decodes in batches.
        faults = [c for c in self.changes if c.op != "silu_and_mul" and c.kind != "decode"]
        faults = [(c, c.needs == "fp8") for c in faults if c.is_fault]
        twins = [(None, fp8) for fp8 in sorted({fp8 for _, fp8 in faults})]
        healthy = {}
        for (change, fp8), variant in self.each(score, twins + faults):
            value = variant.metrics["exact_match"]
            if change:
                names = change.columns
                said = "caught" if round(healthy[fp8] - value, 6) > 0.08 else "**missed**"
            else:
                healthy[fp8], names, said = value, ("", "none, fp8 cache" if fp8 else "none"), ""
            row(*names, f"{value:.3f}", said, describe(variant, change) if GPU else "not run")

    def lm_eval(self, count, tokens):
        """The seconds that lm-eval's own command takes, on the unpatched model."""
        tasks = Path(importlib.util.find_spec("lm_eval").origin).parent / "tasks"
        files = {split: f"data/{split}.jsonl" for split in ("train", "test")}
        task = {"include": str(tasks / "gsm8k/gsm8k.yaml"), "task": "here", "tag": "local"}
        task |= {"dataset_path": "json", "dataset_name": None}
        file = self.shop.write(
            "t.yaml", json.dumps(task | {"dataset_kwargs": {"data_files": files}})
        )
        command = [
            *(sys.executable, "-m", "lm_eval", f"--tasks={file}", f"--limit={count}"),
            *(f"--model_args=pretrained={self.asked.model},dtype=float32", "--batch_size=8"),
            *(f"--device={'cuda' if GPU else 'cpu'}", f"--gen_kwargs=max_gen_toks={tokens}"),
        ]
        start = time.perf_counter()
        subprocess.run(command, cwd=self.shop.folder, check=True, stdout=sys.stderr)
        return time.perf_counter() - start

    def cost(self):
        cache = self.shop.new_folder("cache")
        dense, count = self.settings["dense"], self.asked.answers
        # The run gets as many threads as the peer has.
        env = {"KERNELGATE_CACHE": cache, "OMP_NUM_THREADS": len(os.sched_getaffinity(0))}
        cold, warm = (self.run(None, VERDICT | dense, **env) for _ in range(2))
        seconds = self.lm_eval(count, 256)
        if count != 250:
            start = self.lm_eval(1, 1)
            seconds = start + (seconds - start) * 250 / count
        header("in fp32", "seconds", "times cheaper")
        row(
            "250 answers" + ("" if count == 250 else f", scaled from {count}"), f"{seconds:.0f}", ""
        )
        for name, cell in (("verdict and reference", cold), ("verdict, reference kept", warm)):
            row(name, f"{cell.seconds:.0f}", f"{seconds / cell.seconds:.0f}")

    def repeats(self):
        """Each run has questions of its own, and so computes its own reference."""
        rows = (self.shop.folder / "data/test.jsonl").read_text().split("\n")
        settings = VERDICT | self.settings["dense"] | {"dtypes": ["fp32", "bf16"]}

        def judge(number):
            data = self.scratch()
            data.write("train.jsonl", rows[-1])
            data.write("test.jsonl", "\n".join(rows[8 * number :][:8]))
            both = {"kv-cache-dtypes": ["auto", "fp8"]}
            return self.run(None, settings | both, KERNELGATE_GSM8K=data.folder).variants

        runs = []
        for number, variants in self.each(judge, range(self.asked.repeats)):
            if not runs:
                header("questions", *(variant.name for variant in variants))
            runs.append(variants)
            first = self.asked.first + 8 * number
            row(f"{first} to {first + 7}", *map(describe, variants))
        passed = (sum(v.status == "pass" for v in same) for same in zip(*runs, strict=True))
        row("passed", *(f"{count} of {len(runs)}" for count in passed))


def kl_share(variant):
    metrics = variant.metrics
    return max(metrics.get(f"{p}kl", 1e9) / metrics[f"{p}kl_limit"] for p in ("", "decode_"))


def op_share(op):
    return abs(op.value) / op.limit


def describe(variant, change=None):
    """Measures the changed op, or with no change the op nearest its limit."""
    if change:
        own = next(op for op in variant.ops if op.op.endswith(change.op))
    else:
        own = max((op for op in variant.ops if op.limit), key=op_share)
    is_fault = change and change.is_fault
    shares = f"op {op_share(own):.2g}, KL {kl_share(variant):.2g}"
    if variant.status == "pass":
        return f"{'**missed**' if is_fault else 'passes'}: {shares}"
    named = own.departs and variant.ops[0] is own
    said = "**false alarm**" if not is_fault else "named" if named else "**not named**"
    return f"{said}: {shares}"


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    asked = options()
    code = "CPU implementations" if asked.no_emulate else "CUDA kernels"
    print(f"{code} on {GPU.name if GPU else 'the virtual sm90'}.")
    with tempfile.TemporaryDirectory() as scratch:
        campaign = Campaign(Path(scratch), asked)
        for part in asked.parts:
            getattr(campaign, part)()
