"""Makes a wheel of a Hub kernel. This build backend runs in a child process, in the project's copy.

The package in the wheel can be imported by its name, and is also a build variant that
`kernels.get_kernel` can load.
"""

import base64
import hashlib
import json
import re
import sysconfig
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.hub import description
from kernelgate.builder.hub.description import HubKernel
from kernelgate.builder.hub.library import compile_library, requirements

_OPS = """\
import torch
{load}
ops = torch.ops.{namespace}


def add_op_namespace_prefix(op_name):
    return "{namespace}::" + op_name
"""
# Without this, a test's `get_kernel` would download the published kernel, and test that one.
_OVERRIDE = """\
import os

folder = os.path.join(os.path.dirname(__file__), {module!r})
entries = [os.environ.get("LOCAL_KERNELS"), *(name + "=" + folder for name in {repositories!r})]
os.environ["LOCAL_KERNELS"] = ":".join(filter(None, entries))
"""


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return requirements(description.read(Path.cwd()))


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    kernel = description.read(Path.cwd())
    package = {
        str(file.relative_to(kernel.package)): file.read_bytes()
        for file in sorted(kernel.package.rglob("*"))
        if file.name.endswith(kernel.suffixes) and file.is_file()
    }
    load, archs, tag = "", list(kernel.capabilities), "py3-none-any"
    if kernel.components:
        library, archs = compile_library(kernel, cuda_torch())
        package[library.name] = library.read_bytes()
        load = f"\nfrom . import {kernel.namespace}\n"
        tag = f"cp39-abi3-{sysconfig.get_platform().replace('-', '_')}"
    package["_ops.py"] = _OPS.format(load=load, namespace=kernel.namespace).encode()
    package["metadata.json"] = json.dumps(_metadata(kernel, archs)).encode()
    files = {f"{kernel.module}/{name}": data for name, data in package.items()}
    if repositories := _repositories(kernel):
        name = f"{kernel.namespace}_override"
        text = _OVERRIDE.format(module=kernel.module, repositories=repositories)
        files |= {f"{name}.py": text.encode(), f"{name}.pth": f"import {name}\n".encode()}
    return _write_wheel(Path(wheel_directory), kernel, tag, files)


def _metadata(kernel: HubKernel, archs: Sequence[str]) -> dict[str, object]:
    return {
        "name": kernel.name.replace("_", "-").lower(),
        "id": kernel.namespace,
        "version": kernel.version,
        "license": kernel.license,
        "python-depends": kernel.python_depends,
        "kernel-depends": kernel.kernel_depends,
        "backend": {"type": "cuda", **({"archs": archs} if archs else {})},
    }


def _repositories(kernel: HubKernel) -> list[str]:
    """Returns the kernel's names on the Hub: that in build.toml, and those that its tests use."""
    name = re.sub("[-_]", "[-_]", kernel.name)
    texts = (file.read_text("utf-8", "replace") for file in Path().glob("test*/**/*.py"))
    used = (each for text in texts for each in re.findall(rf"""["']([\w.-]+/{name})["']""", text))
    return sorted({kernel.repository, *used} - {""})


def _write_wheel(folder: Path, kernel: HubKernel, tag: str, files: Mapping[str, bytes]) -> str:
    stem = f"{kernel.module}-{kernel.version}"
    headers = {
        "METADATA": [
            *("Metadata-Version: 2.1", f"Name: {kernel.name}", f"Version: {kernel.version}"),
            *(f"Requires-Dist: {each}" for each in ("torch", *kernel.requirements)),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: false", f"Tag: {tag}"],
    }
    info = {f"{stem}.dist-info/{name}": "\n".join([*lines, ""]) for name, lines in headers.items()}
    record, rows = f"{stem}.dist-info/RECORD", []
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in {**files, **{name: text.encode() for name, text in info.items()}}.items():
            wheel.writestr(name, data)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            rows.append(f'"{name}",sha256={checksum.decode()},{len(data)}\n')
        wheel.writestr(record, "".join([*rows, f"{record},,\n"]))
    return f"{stem}-{tag}.whl"
