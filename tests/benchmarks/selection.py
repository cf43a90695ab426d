"""Compares the verdicts of `--affected` and of joined shards with a whole run's, on seeded edits.

Each trial makes up to three random edits of `projects/selected`, for two targets. The tests make
each edit once, and this makes many more combinations.
"""

import random
import tempfile
from pathlib import Path

from edited_projects import EDITS, NARROW, WIDE, Trial
from workshop import Workshop

TRIALS = 12


def main():
    with tempfile.TemporaryDirectory() as folder:
        trial, chance = Trial(Workshop(Path(folder)), "--fast"), random.Random(0)
        for number in range(TRIALS):
            names = chance.sample(sorted(NARROW), chance.randint(1, 3))
            names[1:] = [chance.choice(sorted(WIDE))] if number % 3 == 2 else names[1:]
            shards = chance.randint(2, 4)
            whole = trial.assert_all_agree(names, shards, *["--affected"][: number % 2])
            print(
                f"exit {whole.code} each way, with {shards} shards: {', '.join(names)}", flush=True
            )
        print(f"All {TRIALS} trials agree. They drew from {len(EDITS)} edits.")


if __name__ == "__main__":
    main()
