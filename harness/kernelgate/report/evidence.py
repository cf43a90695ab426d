"""What each kind of evidence proves. Whatever says so to a user takes its words from here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

Evidence = Literal["static", "host", "virtual", "emulated", "gpu"]

_NO_KERNEL = "no kernel ran"


@dataclass(frozen=True)
class Proof:
    # How a cell with this evidence was established.
    meaning: str
    # What that leaves unshown, as a clause. Empty where nothing is.
    caveat: str = _NO_KERNEL
    on_real_gpu: bool = False


# The weakest comes first.
PROOFS: dict[Evidence, Proof] = {
    "static": Proof("read from files"),
    "host": Proof("ran on this CPU"),
    "virtual": Proof("host code ran against a pretend device"),
    "emulated": Proof("the kernels ran on this CPU, from PTX", f"{_NO_KERNEL} on a GPU"),
    "gpu": Proof("ran on a real GPU of that capability", caveat="", on_real_gpu=True),
}
# For a target none of whose cells used one.
NO_REAL_GPU = f"{_NO_KERNEL} on a real GPU"
# For the end of a test run on the virtual GPU.
VIRTUAL_TESTS = f"{_NO_KERNEL.capitalize()}. A pass means launchable, with values from the CPU."
EMULATED_TESTS = "Kernels with PTX ran on the CPU, and torch's own ops used their CPU code."


def weakest(kinds: Iterable[Evidence]) -> Evidence:
    return min(kinds, key=list(PROOFS).index)


def on_real_gpu(kind: Evidence | None) -> bool:
    return kind is not None and PROOFS[kind].on_real_gpu


def legend(kinds: Collection[Evidence | None]) -> str:
    """A sentence for each of these kinds."""
    return "".join(f"{name}: {each.meaning}. " for name, each in PROOFS.items() if name in kinds)


def overall_caveat(kinds: Collection[Evidence | None]) -> str:
    """What a report whose cells have these kinds leaves unshown, as a sentence."""
    if any(map(on_real_gpu, kinds)):
        shows = "emulated and gpu show" if "emulated" in kinds else "gpu shows"
        return f"Only {shows} what a kernel computes."
    return f"{_NO_KERNEL.capitalize()} on a GPU."
