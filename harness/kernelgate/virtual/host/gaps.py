"""What the virtual GPU could not do for a command. A gap is never the project's fault."""

from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.errors import OUR_FAULT
from kernelgate.virtual.guest.protocol.messages import GapKind, Site

_NVIDIAS = (
    *("libcublas", "libcudart", "libcudnn", "libcufft", "libcufile", "libcupti", "libcurand"),
    *("libcusolver", "libcusparse", "libnccl", "libnvjpeg", "libnvshmem", "libcute_dsl"),
)


@dataclass(frozen=True)
class Gap:
    # What is not modelled, what this machine lacks, or what kernelgate failed to do.
    name: str
    library: str = ""
    # The library's function that was called from outside it.
    entry: str = ""
    site: Site = field(default_factory=Site)
    kind: GapKind = GapKind.API
    # Whether the process caches the answer, so that later tests meet the gap with no new report.
    is_lasting: bool = False
    traceback: str = field(default="", compare=False)

    @property
    def outlasts_its_test(self) -> bool:
        """Returns whether the gap also affects the tests after the one that met it.

        A static runtime fails once and remembers that, and a hook that failed stays absent.
        """
        at_start = self.kind == GapKind.INTERNAL and not self.site.test
        return self.is_lasting or at_start or self.kind in (GapKind.STATIC_RUNTIME, GapKind.MACHINE)

    def affects(self, test: str) -> bool:
        return self.site.test == test or self.outlasts_its_test

    @property
    def is_nvidias(self) -> bool:
        return Path(self.library).name.startswith(_NVIDIAS)

    @property
    def subject(self) -> str:
        if self.kind == GapKind.STATIC_RUNTIME:
            return (self.is_nvidias and self.entry) or Path(self.library).name
        return {GapKind.INTERNAL: "kernelgate", GapKind.MACHINE: ""}.get(self.kind, self.name)

    def __str__(self) -> str:
        file, where = Path(self.library).name, f" Called {self.site}." if str(self.site) else ""
        if self.kind == GapKind.MACHINE:
            return self.name
        if self.kind == GapKind.INTERNAL:
            return f"kernelgate failed to {self.name}. {OUR_FAULT}{where}"
        if self.kind == GapKind.STATIC_RUNTIME and not self.is_nvidias:
            return (
                f"{file} has the CUDA runtime linked statically, which no launch gets past.{where}"
            )
        inside = "" if file in ("", self.subject) else f" ({file})"
        return f"The virtual GPU does not model {self.subject}{inside}.{where}"
