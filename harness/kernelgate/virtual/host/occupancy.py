"""How many blocks of a kernel fit on a multiprocessor, as NVIDIA's `cuda_occupancy.h` computes."""

from kernelgate.cuda.device import MAX_THREADS, REGISTERS, WARP
from kernelgate.cuda.targets import Target
from kernelgate.emulator.codegen.structs import round_up

# A multiprocessor has four partitions, and hands out registers and shared memory in these units.
_PARTITIONS, _REGISTER_UNIT, _SHARED_UNIT = 4, 256, 128
# From SM70 on, shared memory is carved out of the L1 cache in one of these sizes, or in the
# largest that the chip has.
_CARVEOUTS_IN_KIB = (0, 8, 16, 32, 64, 100, 132, 164, 196)
_FIRST_WITH_CARVEOUT, _TURING = 70, 75
# These chips have one barrier for each block that they can hold. The others have two.
_WITH_FEW_BARRIERS = (86, 87, 88, 89, 110, 120, 121)
# The percentage that each `cudaFuncCache` stands for.
CARVEOUT_OF_CACHE_CONFIG = (100, 100, 0, 50)


def warps_by_registers(registers: int) -> int:
    each = round_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    return REGISTERS // _PARTITIONS // each * _PARTITIONS


def shared_on_sm(target: Target, carveout: int, least: int) -> int:
    """Returns the bytes that a preference gets. The driver raises it to hold one block."""
    most = target.chip.shared + target.reserved_shared
    if target.arch < _FIRST_WITH_CARVEOUT:
        return most
    wanted = max(carveout * most // 100, least, 32 * 1024 * (target.arch == _TURING))
    return min(most, next((kib << 10 for kib in _CARVEOUTS_IN_KIB if kib << 10 >= wanted), most))


def blocks_per_sm(
    target: Target, threads: int, registers: int, barriers: int, shared: int, carveout: int
) -> int:
    """`shared` is a block's static and dynamic bytes, and `carveout` is a percentage."""
    if not 0 < threads <= MAX_THREADS:
        return 0
    chip = target.chip
    warps = min(chip.threads // WARP, warps_by_registers(registers))
    each = round_up(shared + target.reserved_shared, _SHARED_UNIT)
    all_barriers = chip.blocks * (1 if target.arch in _WITH_FEW_BARRIERS else 2)
    return min(
        chip.blocks,
        warps // -(-threads // WARP),
        all_barriers // max(barriers, 1),
        shared_on_sm(target, carveout, each) // each if each else chip.blocks,
    )
