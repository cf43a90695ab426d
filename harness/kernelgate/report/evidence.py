"""Says what each kind of evidence proves. All user-facing text on evidence comes from here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

Evidence = Literal["static", "host", "virtual", "emulated", "gpu"]

_NO_KERNEL = "no kernel ran"


@dataclass(frozen=True)
class Proof:
    # How a cell with this evidence was established.
    meaning: str
    # What this evidence does not show, as a clause. Empty if there is no caveat.
    caveat: str = _NO_KERNEL
    on_real_gpu: bool = False


# The kinds of evidence, from the weakest to the strongest.
PROOFS: dict[Evidence, Proof] = {
    "static": Proof("read from files"),
    "host": Proof("ran on this CPU"),
    "virtual": Proof("host code ran against a pretend device"),
    "emulated": Proof("the kernels ran on this CPU, from PTX", f"{_NO_KERNEL} on a GPU"),
    "gpu": Proof("ran on a real GPU of that capability", caveat="", on_real_gpu=True),
}
# The caveat for a target none of whose cells used a real GPU.
NO_REAL_GPU = f"{_NO_KERNEL} on a real GPU"
# The closing lines of a test run on the virtual GPU, without and with emulation.
VIRTUAL_TESTS = f"{_NO_KERNEL.capitalize()}. A pass means launchable, with values from the CPU."
EMULATED_TESTS = "Kernels with PTX ran on the CPU, and torch's own ops used their CPU code."


def weakest(kinds: Iterable[Evidence]) -> Evidence:
    return min(kinds, key=list(PROOFS).index)


def on_real_gpu(kind: Evidence | None) -> bool:
    return kind is not None and PROOFS[kind].on_real_gpu


def legend(kinds: Collection[Evidence | None]) -> str:
    """Returns a sentence that explains each of `kinds`."""
    return "".join(f"{name}: {each.meaning}. " for name, each in PROOFS.items() if name in kinds)


def overall_caveat(kinds: Collection[Evidence | None]) -> str:
    """Returns a sentence on what a report does not show, given its cells' kinds of evidence."""
    if any(map(on_real_gpu, kinds)):
        shows = "emulated and gpu show" if "emulated" in kinds else "gpu shows"
        return f"Only {shows} what a kernel computes."
    return f"{_NO_KERNEL.capitalize()} on a GPU."
