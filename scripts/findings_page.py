"""Writes docs/findings.md from the registry of finding codes.

Usage: python scripts/findings_page.py
"""

from pathlib import Path

from kernelgate.render.markdown import escape
from kernelgate.report.codes import REGISTRY

FILE = Path(__file__).parents[1] / "docs" / "findings.md"
_HEAD = """\
<!-- scripts/findings_page.py writes this page from harness/kernelgate/data/findings.toml. -->
# Findings

A finding gives its severity and code, where it was found, what is wrong, its test, and the fix:

```
error illegal-address (sm90; launch): In scale, at test_scale.py:7, thread (100, 0, 0) of block …
  Test: test_scale.py::test_values
  Fix: Check the index against the size, and that the pointer is the device's.
```

An error fails its cell, and the exit code is 1. An unchecked finding is neither a pass nor the
project's fault: the cell says "could not check", and the exit code is 3. Warnings and notes
change no status. [The verdict](verdict.md) has the whole rule, with allowances and baselines.

`import`, `scenarios`, `platforms` and `accuracy` give the findings of `launch` too, for what they
launch. Where a code has several severities, the first is the usual one.

| check | code | severity | cause | fix |
|---|---|---|---|---|
"""


def page() -> str:
    rows = (
        f"| {', '.join(entry.checks) or 'any'} | `{code}` | {', '.join(entry.levels)} "
        f"| {entry.cause} | {escape(entry.fix).replace(chr(92) + '`', '`')} |\n"
        for code, entry in REGISTRY.items()
    )
    return _HEAD + "".join(rows)


if __name__ == "__main__":
    FILE.write_text(page())
