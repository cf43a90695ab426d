"""Writes a varied call as a pytest file that needs only torch and the project."""

import ast
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from kernelgate.probes.vary.op_calls import OpCall

_HELPERS = Path(__file__).with_name("helpers.py")


def fault_test(call: OpCall, imports: Sequence[str]) -> str:
    """Returns a test that makes the call, and so shows its fault to kernelgate."""
    body = f"{call.as_object()}.run({call.gradient!r})" if call.gradient else call.source()
    body += "\ntorch.cuda.synchronize()"
    if call.sampling:
        gib, trusts_values = call.sampling.gib, call.sampling.trusts_values
        body = f"with sampled({gib=}, {trusts_values=}):\n{textwrap.indent(body, '    ')}"
    return _file(call, imports, body)


def layout_test(call: OpCall, reference: OpCall, result: int, imports: Sequence[str]) -> str:
    """Returns a test that compares one of the `results` of two calls with the same values."""
    runs = (
        f"torch.manual_seed(0)\n{name} = {each.as_object()}.run({each.gradient!r}).results()\n"
        for name, each in (("expected", reference), ("actual", call))
    )
    comparison = f"torch.testing.assert_close(actual[{result}], expected[{result}], equal_nan=True)"
    return _file(call, imports, "".join(runs) + comparison)


def _file(call: OpCall, imports: Sequence[str], body: str) -> str:
    name = re.sub(r"::|\.", "_", call.op).strip("_")
    own = f"{call.preamble(imports)}\n\ndef test_{name}():\n{textwrap.indent(body, '    ')}\n"
    return f"{_helpers_for(own)}\n\n\n{own}"


def _helpers_for(source: str) -> str:
    """Returns the helpers that `source` uses, directly or not, after the imports that all need."""
    text = _HELPERS.read_text()
    nodes = ast.parse(text).body
    definitions = {
        each.name: ast.get_source_segment(text, each) or ""
        for each in nodes
        if isinstance(each, (ast.FunctionDef, ast.ClassDef))
    }
    used = [source]
    for each in used:
        called = re.findall(r"(\w+)\(", each)
        used += dict.fromkeys(d for n, d in definitions.items() if n in called and d not in used)
    words = set(re.findall(r"\w+", "\n".join(used)))
    imports = [
        ast.unparse(each)
        for each in nodes
        if isinstance(each, (ast.Import, ast.ImportFrom))
        and any(alias.name in words for alias in each.names)
    ]
    return "\n\n\n".join(["\n".join(imports), *(d for d in definitions.values() if d in used)])
