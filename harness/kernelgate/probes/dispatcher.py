"""Reads what torch's dispatcher holds."""

import re
from types import ModuleType

from kernelgate.probes import running_guest
from kernelgate.report.model import Op
from kernelgate.virtual.guest.functions import native_functions
from kernelgate.virtual.guest.torch_internals import internals


def registered() -> set[str]:
    """Returns the names of all registered ops, including those with an impl and no schema."""
    dangling = (dump.split("\n")[0] for dump in internals.dangling_impls())
    return {*internals.op_names(), *(d.removeprefix("name: ") for d in dangling)}


def describe_op(name: str) -> Op:
    dump = internals.dump_op(name)
    fields = dict(re.findall(r"^(\w+)(?:\[alias\])?: (.*)", dump, re.M))
    schema = "" if fields["schema"] == "(none)" else fields["schema"]
    keys = [key for key in fields if key[0].isupper()]
    # The virtual GPU intercepts an op with a BackendSelect kernel, which is not the project's.
    if running_guest.is_intercepted(name):
        keys.remove("BackendSelect")
    places = (re.search(r"at (.+?):(\d+)", fields.get(key, "")) for key in ["CUDA", *keys, "debug"])
    place = next(filter(None, places), None)
    bare, _, overload = name.partition(".")
    arguments = internals.get_schema(bare, overload).arguments if schema else []
    return Op(
        name=name,
        schema=schema,
        takes_tensor=any("Tensor" in str(argument.type) for argument in arguments),
        keys=tuple(keys),
        file=place[1] if place else "",
        line=int(place[2]) if place else 0,
    )


def describe_functions(module: ModuleType, name: str) -> list[Op]:
    return [Op(full, "function") for *_, full in native_functions(module, name)]
