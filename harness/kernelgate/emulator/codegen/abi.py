"""The one description of the structs and numbers that generated code shares with the runtime.

`scripts/abi_headers.py` copies the definitions, with their docstrings and comments, into
`runtime/emulator.h` and `runtime/warp.h`. Run that script after any change here.
"""

from collections.abc import Iterator
from enum import IntEnum

from kernelgate.emulator.codegen import ir
from kernelgate.emulator.codegen.structs import (
    BOOL,
    S32,
    S64,
    U8,
    U32,
    U64,
    Field,
    Scalar,
    Struct,
    pointer,
)

# The number of bytes at the start of shared memory that CUDA reserves for itself.
RESERVED_SHARED = 1024

# The number of lanes in a warp.
WARP = ir.WARP
MAX_THREADS = 1024
# The most bytes that one thread loads or stores at once.
WIDEST_ACCESS = 32
MAX_ELEMENTS = 8
# How many loads the sanitizer tells apart as the origins of a value, each by a bit of `sources`.
ORIGINS = 64
# The number of registers that fit in the scratch memory.
MAX_WORDS = 136
# The distance between the shared memories of consecutive blocks in a cluster.
RANK_STRIDE = 2**24
# The address root (see `analyses/roots.py`) of the module's first variable. Lower roots
# are offsets of kernel parameters.
FIRST_VARIABLE = 2**20
# The most axes that a tensor map has.
TENSOR_RANKS = 5


class Space(IntEnum):
    """A state space. GLOBAL covers every host address, generic addresses included."""

    GLOBAL = 0
    SHARED = 1
    LOCAL = 2


class Wrapping(IntEnum):
    """How a 32-bit number that may wrap within the warp was extended to form an address."""

    NONE = 0
    UNSIGNED = 1
    SIGNED = 2


class Collective(IntEnum):
    """A kind of warp collective. Threads synchronise only at collectives of the same kind."""

    SYNC = 0
    SHUFFLE = 1
    VOTE = 2
    MATCH = 3
    REDUCE = 4


class Strength(IntEnum):
    """The class of an access in the race check, as `analyses/plan.py` explains."""

    PLAIN = 0
    VOLATILE = 1
    ATOMIC = 2
    SIGNAL = 3


class Use(IntEnum):
    """A use that an uninitialised value must not reach."""

    RESULT = 0
    ADDRESS = 1
    BRANCH = 2


class Format(IntEnum):
    """The format of the elements of a matrix."""

    F16 = 0
    BF16 = 1
    TF32 = 2
    E4M3 = 3
    E5M2 = 4
    E3M2 = 5
    E2M3 = 6
    E2M1_IN_A_BYTE = 7
    E2M1 = 8
    S8 = 9
    U8 = 10
    S4 = 11
    U4 = 12
    B1 = 13


class Reduction(IntEnum):
    """The operation by which a bulk copy combines its source with its destination."""

    NONE = 0
    ADD = 1
    MIN = 2
    MAX = 3
    INC = 4
    DEC = 5
    AND = 6
    OR = 7
    XOR = 8


class Pending(IntEnum):
    """A kind of asynchronous work."""

    COPY = 0
    STORE = 1
    PRODUCT = 2
    LOAD = 3
    TENSOR = 4
    SEND = 5
    # The kinds below this number are committed, and waited for, in groups.
    GROUPS = LOAD


# The shape of a `tcgen05.ld` or a `tcgen05.st`.
Shape = IntEnum("Shape", "32X32B 16X64B 16X128B 16X256B 16X32BX2", start=0)


class Kind(IntEnum):
    """The `.kind` of a `tcgen05.mma`."""

    F16 = 0
    TF32 = 1
    F8F6F4 = 2
    I8 = 3
    F4 = 4


class Rounded(IntEnum):
    """An operation that the runtime computes with directed rounding."""

    ADD = 0
    MUL = 1
    FMA = 2
    DIV = 3
    SQRT = 4


class Direction(IntEnum):
    """A rounding mode."""

    RZ = 0
    RM = 1
    RP = 2
    RN = 3


class Program(Struct):
    """A compiled kernel, which its library exports as `kernelgate_program`."""

    entry = Field(Scalar("void (*{})(struct Warp *warp, uint32_t mask, uint32_t frame)", "ptr", 8))
    # The names of the module's variables that the kernel refers to.
    variables = Field(pointer("const char *const"))
    parameter_bytes = Field(U32)
    variable_count = Field(U32)
    # The offset at which dynamic shared memory starts.
    dynamic_shared = Field(U32)
    # Each thread's bytes of local memory.
    local = Field(U32)
    instructions = Field(U32)
    # The number of KnownRanges that the kernel uses.
    ranges = Field(U32)
    # The number of coverage flags that the kernel uses.
    covered = Field(U32)
    # Whether a thread of the kernel could be waiting in a loop for another thread.
    polls = Field(U32)
    # Whether the blocks of a cluster must be resident at the same time.
    uses_clusters = Field(U32)

    # Whether the kernel has an instruction of the tensor cores that multiplies matrices.
    has_products = Field(U32)
    # Whether the kernel may print, or use the device's heap.
    has_side_effects = Field(U32)
    # Whether the kernel was compiled with all checks. The remaining fields matter only if it was.
    is_sanitized = Field(U32)
    # The log2 of the size in bytes of the kernel's narrowest store, in each address space.
    global_grain = Field(U32)
    shared_grain = Field(U32)
    reads_clock = Field(U32)
    # Whether the kernel has a volatile or atomic read, by which it may acquire.
    reads_flags = Field(U32)
    # Whether the kernel has a `griddepcontrol.launch_dependents`.
    triggers = Field(U32)
    # Whether the kernel has a bulk copy, a tensor map, a `wgmma` or a `tcgen05` operation.
    uses_async_proxy = Field(U32)
    # The offsets of the parameters that the kernel may write through. The list ends with -1.
    outputs = Field(pointer("const int32_t"))
    # A like list of the parameters that it may read through, or NULL if it may read anywhere.
    inputs = Field(pointer("const int32_t"))


class TensorMap(Struct):
    """The emulator's layout of a CUtensorMap. Enumerated fields take the driver's enum values."""

    address = Field(U64)
    # CUTLASS and Triton clear a bit of `unused`, to work around old drivers.
    unused = Field(U64)
    # The strides in bytes, from axis 1 on.
    strides = Field(U64, TENSOR_RANKS - 1)
    # `sizes`, `box` and `steps` count elements.
    sizes = Field(U32, TENSOR_RANKS)
    box = Field(U32, TENSOR_RANKS)
    steps = Field(U32, TENSOR_RANKS)
    last_axis = Field(U8)
    type = Field(U8)
    interleave = Field(U8)
    swizzle = Field(U8)
    fills_nans = Field(U8)
    is_im2col = Field(U8)
    # The padding up to the 128 bytes of a CUtensorMap.
    spare = Field(U8, 14)


class Taints(Struct):
    """The taints of the elements that one access loads or stores."""

    # For each element and lane, one bit for each uninitialised byte.
    bytes = Field(U8, MAX_ELEMENTS, WARP)
    # For each element, the lanes whose tainted bytes are computed, and not a plain copy.
    computed = Field(U32, MAX_ELEMENTS)


class Scratch(Struct):
    """The memory through which generated code and the runtime pass vectors."""

    # `data` holds element 0 of every lane, then element 1 of every lane, and so on.
    data = Field(U8, WARP * WIDEST_ACCESS, alignment=64)
    addresses = Field(U64, WARP)
    # The registers of an instruction that has many.
    words = Field(U32, MAX_WORDS, WARP)
    # The operands of an instruction that each thread issues by itself.
    operands = Field(U64, MAX_WORDS // 2, WARP, overlays=True)
    # The transpose of `data`: each lane's elements lie side by side, as they do in memory.
    rows = Field(U8, WARP * WIDEST_ACCESS)
    taints = Field(Taints)


class Specials(Struct):
    """The special registers that a block's threads share."""

    ctaid = Field(U32, 3)
    nctaid = Field(U32, 3)
    ntid = Field(U32, 3)
    cluster_nctaid = Field(U32, 3)
    envreg = Field(U32, 3)
    smid = Field(U32)
    nsmid = Field(U32)
    nwarpid = Field(U32)
    is_explicit_cluster = Field(U32)
    dynamic_smem_size = Field(U32)
    total_smem_size = Field(U32)
    gridid = Field(U64)


class KnownRange(Struct):
    """The region that one instruction last accessed.

    The warp's whole span lies within the region if the span starts at one of the `choices`
    addresses from `first` on.
    """

    first = Field(U64)
    choices = Field(U64)
    start = Field(U64)
    size = Field(U64)


class Warp(Struct):
    """The state of one warp, which every generated function takes as its first argument."""

    scratch = Field(pointer("Scratch"))
    shared = Field(pointer("char"))
    local = Field(pointer("char"))
    parameters = Field(pointer("const void"))
    variables = Field(pointer("const uint64_t"))
    known = Field(pointer("KnownRange"))
    covered = Field(pointer("uint8_t"))
    specials = Field(pointer("const Specials"))
    # The %tid.x of the warp's first thread. Its y and z follow, each MAX_THREADS further on.
    tid = Field(pointer("const uint32_t"))
    # Loops subtract their instructions from `fuel`, and call kg_refuel when it is below zero.
    fuel = Field(S64)
    # The lanes of the running split.
    mine = Field(U32)
    # The lanes that have not exited.
    alive = Field(U32)
    shared_size = Field(U32)
    index = Field(U32)
    # The base of the block's shared memory addresses, which encodes its rank in the cluster.
    rank_offset = Field(U32)

    # The remaining fields are private to the runtime.
    worker = Field(pointer("struct Worker"))
    block = Field(pointer("struct Block"))
    # The split that ran last, in the ring of the warp's splits. NULL unless the warp is under way.
    turn = Field(pointer("struct WarpSplit"))
    # The sanitizer's state of the warp, of its block, and of its worker's instructions.
    sanitizer = Field(pointer("struct WarpState"))
    block_sanitizer = Field(pointer("struct BlockState"))
    site_caches = Field(pointer("struct SiteCache"))


class Root(Struct):
    """A parameter that an address may be derived from.

    Each bit of `ways` is one derivation of the address in which this parameter could be the
    pointer. A list of Roots ends with an entry whose offset is -1 and whose `ways` has all
    derivations.
    """

    offset = Field(S32)
    ways = Field(U32)


class Access(Struct):
    """One instruction's access to memory.

    With `offsets`, a lane's address is lane 0's plus `scale` times the lane's offset, and the warp
    spans `span` bytes, starting `low` past lane 0's address. Without `offsets`, the addresses are
    in the scratch memory.
    """

    offsets = Field(pointer("const int32_t"))
    scale = Field(S64)
    low = Field(S64)
    span = Field(S64)
    number = Field(U32)
    slot = Field(U32)
    space = Field(U8)
    # The bytes that one lane accesses.
    size = Field(U8)
    # With `wrapping`, the offsets are added to a 32-bit number.
    wrapping = Field(U8)
    # Whether all lanes are aligned if one is.
    regular = Field(BOOL)
    # Whether each lane's bytes follow those of the lane before.
    contiguous = Field(BOOL)

    # The remaining fields are the sanitizer's.
    is_sanitized = Field(BOOL)
    is_asynchronous = Field(BOOL)
    # Whether the stored value is a sum across the warp. Lanes that store such a sum to one address
    # count as agreeing, although they may have rounded differently.
    is_warps_sum = Field(BOOL)
    strength = Field(U8)
    count = Field(U8)
    # The bit that stands for this load.
    origin = Field(U8)
    # For a store, the bits of the loads that its value may come from.
    sources = Field(U64)
    # The parameters that the address may be derived from, or NULL if it may come from anywhere.
    roots = Field(pointer("const Root"))
    # The extent of the shared variables that the address is derived from.
    shared_start = Field(U32)
    shared_end = Field(U32)
    # The masks of the lowest lane, and of the highest lane, that accesses each distinct address.
    first_lanes = Field(U32)
    last_lanes = Field(U32)
    # For a store, the barriers and warp collectives that only some paths to the store pass, and
    # that can never follow it. The list holds instruction numbers, and ends with -1.
    beyond = Field(pointer("const int32_t"))


class Product(Struct):
    """An `mma.sync` or a `wgmma`."""

    # The number of 16 by 8 tiles in the accumulator.
    tiles = Field(U32)
    # The number of A's registers for each 8 rows, which is zero if A is in shared memory.
    registers = Field(U32)
    a_format = Field(U32)
    b_format = Field(U32)
    saturates = Field(U32)
    negates = Field(U32, default=0)
    transposes_a = Field(U32, default=0)
    transposes_b = Field(U32, default=0)
    # The number of scale factors in each row.
    blocks = Field(U32, default=0)
    # Whether the scale factors are ue8m0 and not ue4m3.
    scales_are_powers = Field(U32, default=0)
    # Whether a product of single bits takes their `xor` and not their `and`.
    counts_differences = Field(U32, default=0)
    # For a sparse product: which threads of each four give the metadata, and whether each chunk's
    # two places must be in order.
    selector = Field(U32, default=0)
    is_ordered = Field(U32, default=0)


class TensorProduct(Struct):
    """The properties of a `tcgen05.mma` that are not in its descriptor."""

    kind = Field(U32)
    is_paired = Field(U32)
    has_left_in_tensor_memory = Field(U32)
    blocks = Field(U32)
    # How many times the accumulator is halved before the product is added.
    halvings = Field(U32)
    is_sparse = Field(U32)


class Bulk(Struct):
    """A bulk copy. A TMA tensor copy has a `rank`. Any other has a `type` if it reduces."""

    rank = Field(U32, default=0)
    stores = Field(U32, default=0)
    is_within_shared = Field(U32, default=0)
    reduction = Field(U32, default=Reduction.NONE)
    type = Field(U32, default=0)
    multicasts = Field(U32, default=0)
    is_paired = Field(U32, default=0)
    picks_rows = Field(U32, default=0)


# The definitions in each header. `emulator.h` has what the emulator's callers need.
HEADERS = {
    "emulator.h": "FIRST_VARIABLE TENSOR_RANKS Program TensorMap",
    "warp.h": """
        WARP MAX_THREADS WIDEST_ACCESS MAX_ELEMENTS ORIGINS MAX_WORDS RANK_STRIDE
        Space Wrapping Collective Strength Use Format Reduction Pending Shape Kind Rounded Direction
        Taints Scratch Specials KnownRange Warp Root Access Product TensorProduct Bulk
    """,
}


def enumerators(enum: type[IntEnum]) -> dict[str, int]:
    """Returns the numbers of an enumeration's members, by their names in C."""
    prefix = enum.__name__.upper()
    return {f"{prefix}_{name}": member.value for name, member in enum.__members__.items()}


def assertions() -> Iterator[str]:
    """Yields the C conditions that hold if C has the layouts and numbers of this file."""
    for name in " ".join(HEADERS.values()).split():
        definition = globals()[name]
        if isinstance(definition, int):
            yield f"{name} == {definition}"
        elif issubclass(definition, Struct):
            yield f"sizeof({name}) == {definition.SIZE}"
            for member, field in definition.FIELDS.items():
                yield f"offsetof({name}, {member}) == {field.offset}"
        else:
            yield from (f"{member} == {value}" for member, value in enumerators(definition).items())
    yield "sizeof(TensorMap) == 128"
