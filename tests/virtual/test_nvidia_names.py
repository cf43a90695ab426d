"""Each constant and struct that we spell out ourselves, against NVIDIA's headers."""

import ctypes
import json
import re
import subprocess

import pytest

import error_names
from kernelgate.cuda import discovery, properties
from kernelgate.cuda.attributes import Attribute
from kernelgate.cuda.error_names import FILE, driver_error_name, error_name
from kernelgate.virtual.guest.protocol.messages import FunctionAttributes
from kernelgate.virtual.host.exports import NATIVE
from kernelgate.virtual.host.rules import Error, FuncAttribute
from workshop import TORCH, toolkit

pytestmark = pytest.mark.compiles
OURS = (NATIVE / "api/nvidia.h").read_text()
THEIRS = ("cuda.h", "cuda_runtime_api.h", "cupti.h", "fatbinary_section.h", "nvml.h")
THEIRS += ("cublasLt.h", "nccl.h", "nvJitLink.h")


def expressions(header):
    """Each enumerator, and each struct's size with the place and size of its fields."""
    text = re.sub(r"/\*.*?\*/|^#.*?$", "", header, flags=re.S | re.M)
    enums = re.compile(r"enum \{(.*?)\};", re.S)
    structs = re.compile(r"typedef (?:struct|union) \{(.*?)\} ([\w, \n]+);", re.S)
    assert not structs.sub("", enums.sub("", text)).strip(), "It holds something else."
    found = [
        item.split()[0] for body in enums.findall(text) for item in body.split(",") if item.strip()
    ]
    for body, names in structs.findall(text):
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)
        for name in re.findall(r"\w+", names):
            found.append(f"sizeof({name})")
            for field in fields:
                found += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    return found


def values_in(shop, header):
    asked = expressions(header)
    prints = "".join(f'printf("%lld ", (long long){each});' for each in asked)
    source = shop.write("ours.c", f"{header}\n#include <stdio.h>\nint main() {{ {prints} }}")
    subprocess.run(["cc", "-w", source, "-o", shop.folder / "ours"], check=True)
    return dict(
        zip(asked, subprocess.check_output(shop.folder / "ours").decode().split(), strict=True)
    )


def disagreements(shop, values):
    """The expressions that have another value in NVIDIA's headers, or none."""
    head = [f"#include <{name}>" for name in ("stddef.h", *THEIRS)]
    # In C, the runtime's structs are known by their tags alone.
    tags = {"cudaDeviceProp", *re.findall(r"^\} (cuda\w+)[;,]", OURS, re.M)}
    typedefs = {"cudaLaunchAttribute", "cudaLaunchAttributeValue"}
    head += [f"typedef struct {n} {n};" for n in tags - typedefs if "_" not in n]
    asserts = [
        f'_Static_assert((long long)({each}) == {value}, "");' for each, value in values.items()
    ]
    source = shop.write("theirs.c", "\n".join([*head, '#line 1 "asserts"', *asserts, ""]))
    folders = [toolkit() / "include", *TORCH.site.glob("nvidia/*/include")]
    done = subprocess.run(
        [
            "cc",
            "-ftrack-macro-expansion=0",
            "-fsyntax-only",
            *(f"-I{each}" for each in folders),
            source,
        ],
        capture_output=True,
        text=True,
    )
    lines = {int(line) for line in re.findall(r"^asserts:(\d+):\d+: error", done.stderr, re.M)}
    assert bool(lines) == bool(done.returncode), done.stderr
    return [list(values)[line - 1] for line in sorted(lines)]


def test_our_header_agrees(shop):
    values = values_in(shop, OURS)
    assert len(values) > 300
    assert disagreements(shop, values) == []


def test_a_wrong_number_field_or_name_is_noticed(shop):
    wrong = OURS.replace("NO_DEVICE = 100", "NO_DEVICE = 99").replace("cliqueId", "clique")
    wrong = wrong.replace("total, free, used", "total, used, free")
    assert disagreements(shop, values_in(shop, wrong)) == [
        "CUDA_ERROR_NO_DEVICE",
        "offsetof(nvmlMemory_t, used)",
        "offsetof(nvmlMemory_t, free)",
        "offsetof(nvmlGpuFabricInfo_v2_t, clique)",
        "sizeof(((nvmlGpuFabricInfo_v2_t *)0)->clique)",
    ]


def test_the_numbers_in_python_agree(shop):
    layout = properties.layout(TORCH.cuda_major)
    values = {
        **{f"CU_DEVICE_ATTRIBUTE_{each.name}": int(each) for each in Attribute},
        **{f"cudaError{each.name}": int(each) for each in Error},
        **{f"cudaFuncAttribute{each.name}": int(each) for each in FuncAttribute},
        **{
            f"CU_FUNC_ATTRIBUTE_{name.upper()}": at
            for at, name in enumerate(FunctionAttributes._fields)
        },
        **{f"+{name}": value for name, value in vars(discovery).items() if name.startswith("CU_")},
        **{
            f"offsetof(cudaDeviceProp, {name})": getattr(layout, name).offset
            for name, _ in layout._fields_
        },
        "sizeof(cudaDeviceProp)": ctypes.sizeof(layout),
    }
    assert disagreements(shop, values) == []


def test_every_error_has_the_name_that_the_headers_give():
    ours = json.loads(FILE.read_text())
    for api, names in error_names.names_in(toolkit() / "include").items():
        assert len(names) > 90
        assert names.items() <= ours[api].items()
    assert (error_name(100), driver_error_name(2)) == (
        "cudaErrorNoDevice",
        "CUDA_ERROR_OUT_OF_MEMORY",
    )
