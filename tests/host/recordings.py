"""Reads and writes a recording, and gets the answers to its cases from processes that may die.

As a program, `python -m host.recordings MODULE CASES ANSWERS START` is such a process.
"""

import importlib
import json
import lzma
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "hardware/sm90"
CRASH = {"raises": "a crash", "says": "", "is_fatal": True}


def load(name):
    """Returns a recording: its `gpu`, `torch` and `seed`, its `cases` and their `answers`."""
    return json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))


def save(name, recording):
    text = json.dumps(recording, separators=(",", ":"))
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(text.encode(), preset=9))


def answers_of_one_worker(module, cases, env):
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "cases"), Path(folder, "answers")
        given.write_text(json.dumps(cases))
        answers = []
        while len(answers) < len(cases):
            out.write_text("")
            command = [sys.executable, "-m", "host.recordings", module, given, out]
            done = subprocess.run([*command, str(len(answers))], env=env, capture_output=True)
            has_started, *lines = out.read_text().splitlines() or [""]
            assert has_started, done.stderr.decode()
            answers += [*map(json.loads, lines), *([CRASH] if done.returncode else [])]
        return answers[: len(cases)]


def answers_of(module, cases, env, workers=1):
    """Returns what `module.answer` gives for each case, in processes with this environment."""
    env = {**env, "OMP_NUM_THREADS": "1"}
    env["PYTHONPATH"] = os.pathsep.join([env.get("PYTHONPATH", ""), str(Path(__file__).parents[1])])
    run = min(40, max(1, len(cases) // 100))
    shares = [[at for at in range(len(cases)) if at // run % workers == n] for n in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        parts = pool.map(
            lambda share: answers_of_one_worker(module, [cases[at] for at in share], env), shares
        )
        placed = [
            pair for both in zip(shares, parts, strict=True) for pair in zip(*both, strict=True)
        ]
    return [answer for _, answer in sorted(placed, key=lambda pair: pair[0])]


def work(module, cases, answers, start):
    answer = importlib.import_module(module).answer
    with Path(answers).open("w", buffering=1) as out:
        print("started", file=out)
        for case in json.loads(Path(cases).read_text())[int(start) :]:
            result = answer(case)
            print(json.dumps(result), file=out)
            if result.get("is_fatal"):
                break
    os._exit(0)


if __name__ == "__main__":
    work(*sys.argv[1:])
