"""The rate at which vLLM generates on the emulator, beside transformers on the same two cores.

SmolLM2-135M-Instruct generates 64 tokens for each sequence after a prompt of 32, and each rate is
the median of three runs. vLLM is built from its source and runs in bf16, with its Triton attention,
its CUDA graphs and all checks on.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, TOKENS, ROUNDS = list(range(100, 132)), 64, 3
BATCHES = (1, 8)


def with_vllm(dtype):
    import vllm

    sizes = {"max_model_len": 256, "max_num_seqs": max(BATCHES), "gpu_memory_utilization": 0.3}
    engine = vllm.LLM(
        MODEL, dtype=dtype, attention_backend="TRITON_ATTN", enable_prefix_caching=False, **sizes
    )
    asked = vllm.SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)
    return lambda batch: engine.generate([{"prompt_token_ids": PROMPT}] * batch, asked)


def with_transformers(dtype):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return lambda batch: model.generate(torch.tensor([PROMPT] * batch), do_sample=False, **lengths)


def measure(engine, dtype):
    generate, rates = {"vllm": with_vllm, "transformers": with_transformers}[engine](dtype), []
    for batch in BATCHES:
        times = []
        for _ in range(1 + ROUNDS):
            start = time.perf_counter()
            generate(batch)
            times.append(time.perf_counter() - start)
        rates.append(batch * TOKENS / statistics.median(times[1:]))
    print(f"rates: {json.dumps(rates)}")


def rates_in(output):
    return json.loads(re.search(r"rates: (.*)", output)[1])


def main():
    import vllm_inputs
    from kernelgate.report.storage import read_report

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    source, python, this = vllm_inputs.source(), vllm_inputs.python(), Path(__file__).resolve()
    env, out = vllm_inputs.source_variables(), source.with_name("reports")
    sampler = ("env", "VLLM_USE_FLASHINFER_SAMPLER=0")
    vllm_inputs.set_command(source, *sampler, "python", this, "vllm", "bfloat16")
    peers = [
        rates_in(subprocess.check_output([python, this, "transformers", dtype], text=True))
        for dtype in ("bfloat16", "float32")
    ]
    print("| target | sequences | vLLM | transformers, bf16 | share | transformers, fp32 | share |")
    print("|---|---|---|---|---|---|---|")
    for target in ("sm90", "sm100", "sm121"):
        options = "--fast", "--check=launch", f"--target={target}", f"--out={out}"
        command = [python, "-m", "kernelgate", "run", source, *options]
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        assert read_report(out / "report.json").cell(target, "launch").evidence == "emulated"
        ours = rates_in((out / f"logs/{target}-launch.log").read_text())
        for batch, rate, *others in zip(BATCHES, ours, *peers, strict=True):
            shares = (f"{each:.1f} | {rate / each:.2f} |" for each in others)
            print(f"| `{target}` | {batch} | {rate:.1f} |", *shares, flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
