"""One adapter holds all of torch's private names."""

import ast
import re
import subprocess
import sys

import pytest

from kernelgate.virtual.guest import torch_internals
from workshop import ROOT

PACKAGE = ROOT / "harness" / "kernelgate"
ADAPTER = PACKAGE / "virtual/guest/torch_internals.py"
# These folders run in the processes that have torch, so any object there may be one of torch's.
BESIDE_TORCH = (PACKAGE / "virtual/guest", PACKAGE / "probes")
# An attribute of one of these is not torch's.
OTHER_OWNERS = {"self", "cls", "sys", "os", "ctypes"}
# The methods of a named tuple, and the private names of Triton and of pytest.
OTHER_NAMES = {"_asdict", "_fields", "_make", "_replace", "_bench", "_fixtureinfo"}
PRIVATE_PATH = re.compile(r"\btorch([./:]\w+)*[./:]_(?!_)")
MANGLED = re.compile(r'"_ZN(3c10|5torch|2at)')


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in OTHER_NAMES


def private_names(source, is_beside_torch=True):
    """Returns the code in `source` that spells a private name of torch."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    def spells_one(node):
        match node:
            case ast.Import(names):
                return any(PRIVATE_PATH.match(each.name) for each in names)
            case ast.ImportFrom(module, names):
                return any(PRIVATE_PATH.match(f"{module}.{each.name}") for each in names)
            case ast.Constant(str(text)):
                return node not in docstrings and PRIVATE_PATH.search(text)
            case ast.Attribute(owner, name) if is_beside_torch:
                is_foreign = name not in own and ast.unparse(owner) not in OTHER_OWNERS
                return is_foreign and is_private(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, key, *_]):
                return is_beside_torch and is_private_key(key)
            case ast.Call(ast.Attribute(_, "get"), [key, *_]) | ast.Subscript(_, key):
                return is_beside_torch and is_private_key(key)
        return False

    return [ast.unparse(node) for node in nodes if spells_one(node)]


def is_private_key(key):
    match key:
        case ast.Constant(str(text)) | ast.JoinedStr([ast.Constant(text), *_]):
            return is_private(text)
    return False


def test_only_the_adapter_spells_a_private_name_of_torch():
    found = {}
    for file in PACKAGE.rglob("*.py"):
        is_beside_torch = any(file.is_relative_to(folder) for folder in BESIDE_TORCH)
        if names := private_names(file.read_text(), is_beside_torch):
            found[file] = names
    assert found.pop(ADAPTER)
    assert found == {}


def test_only_one_c_file_spells_a_symbol_of_torch():
    files = [file.name for file in PACKAGE.rglob("*.[ch]") if MANGLED.search(file.read_text())]
    assert files == ["tensors.c"]


@pytest.mark.parametrize(
    "line",
    [
        "import torch._dynamo",
        "from torch import _C",
        "from torch.utils._python_dispatch import TorchDispatchMode",
        "torch._C.DispatchKey",
        "op._schema",
        "sys.modules['torch.testing._comparison']",
        "file.endswith('/torch/_ops.py')",
        "getattr(torch.ops.mkldnn, f'_is_{name}_supported')",
        "vars(op).get('_name')",
        "vars(op)['_name']",
    ],
)
def test_a_private_name_is_seen_however_it_is_spelt(line):
    assert private_names(line)


def test_each_private_attribute_that_the_adapter_uses_is_declared_for_doctor():
    declared = {word for name in torch_internals.DECLARED for word in str(name).split(".")}
    used = {
        word for code in private_names(ADAPTER.read_text()) for word in re.findall(r"\w+", code)
    }
    assert {word for word in used if re.match("_[a-z]", word)} <= declared


def test_importing_the_adapter_does_not_import_torch():
    script = f"import sys, {torch_internals.__name__}; print('torch' in sys.modules)"
    env = {"PYTHONPATH": PACKAGE.parent}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"False\n"
