"""Compiles LLVM IR to an object file for this machine."""

import functools
from typing import Any, NamedTuple

from kernelgate.emulator.errors import NotEmulatedError

# These passes take up to half of a large kernel's compile time, and gain little on code that NVVM
# has already ordered.
_PASSES_LEFT_OUT = (
    "-disable-machine-sink",
    "-disable-post-ra",
    "-enable-misched=false",
    "-disable-cgp",
)


class Processor(NamedTuple):
    triple: str
    name: str = "generic"
    features: str = ""


@functools.cache
def _llvm() -> Any:
    """Imports and initialises LLVM on first use.

    LLVM takes a while to load, and most commands compile no kernel.
    """
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in _PASSES_LEFT_OUT:
        llvm.set_option("", option)
    return llvm


@functools.cache
def this_processor() -> Processor:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def llvm_version() -> tuple[int, ...]:
    return tuple(_llvm().llvm_version_info)


def object_code(text: str, processor: Processor) -> bytes:
    llvm = _llvm()
    machine = llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=processor.features, opt=2, reloc="pic", codemodel="small"
    )
    head = f'target triple = "{processor.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    try:
        module = llvm.parse_assembly(head + text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise NotEmulatedError(
            f"its PTX mixes types in a way that LLVM rejects ({cause})"
        ) from None
    # NVVM has optimised the PTX already, so these passes only clean up after the translation.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
