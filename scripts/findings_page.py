"""Writes docs/findings.md from the registry of finding codes.

Usage: python scripts/findings_page.py
"""

from pathlib import Path

from kernelgate.checks import CHECKS
from kernelgate.report.codes import REGISTRY, CodeEntry

FILE = Path(__file__).parents[1] / "docs" / "findings.md"
_ANY_CHECK = "Any check"
_HEAD = """\
<!-- scripts/findings_page.py writes this page from harness/kernelgate/data/findings.toml. -->
# Findings

A finding gives its severity and code, where it was found, what is wrong, and the fix:

```
error illegal-address (sm90; launch): In scale, at test_scale.py:7, thread (100, 0, 0) of block …
  Test: test_scale.py::test_values
  Fix: Check the index against the size, and that the pointer is the device's.
```

An error fails its cell, and an unchecked finding makes it "could not check". Warnings and notes
change no status. Where a code has several severities, the first is the usual one. `import`,
`scenarios`, `platforms` and `accuracy` give the findings of `launch` too, for what they launch.
"""


def _line(code: str, entry: CodeEntry) -> str:
    """Returns a code's item, which stands under its first check and names its other checks."""
    others = f"; also in {', '.join(entry.checks[1:])}" if len(entry.checks) > 1 else ""
    return f"- `{code}` ({', '.join(entry.levels)}{others}): {entry.cause}\n"


def page() -> str:
    sections: dict[str, list[str]] = {name: [] for name in (*CHECKS, _ANY_CHECK)}
    for code, entry in REGISTRY.items():
        sections[entry.checks[0] if entry.checks else _ANY_CHECK].append(_line(code, entry))
    return _HEAD + "".join(f"\n## {name}\n\n{''.join(lines)}" for name, lines in sections.items())


if __name__ == "__main__":
    FILE.write_text(page())
