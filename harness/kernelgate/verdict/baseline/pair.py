"""One target, as the baseline and the new report each saw it."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelgate.binary.names import stable_path
from kernelgate.builder.wrapper.command import SOURCE_SUFFIXES
from kernelgate.cuda.targets import Image, Target
from kernelgate.report.model import Floor, Inventory, Report


class Side:
    def __init__(self, report: Report, inventory: Inventory) -> None:
        target = inventory.target
        self.inventory = inventory
        self.libraries = {stable_path(e.path): e for e in report.libraries if target in e.targets}
        # The target's kernels, by library path and kernel name.
        self.kernels = {
            (path, kernel.name): kernel
            for path, library in self.libraries.items()
            for kernel in library.kernels or ()
            if target in kernel.on
        }
        self.running = {key for key, kernel in self.kernels.items() if kernel.on[target].has_code}
        self.running_names = {name for _, name in self.running}
        read = [each.kernels is not None for each in self.libraries.values()]
        # A wheel with no library is known to have no compiled kernel.
        self.read_kernels = any(read) or not read
        self.built_here = inventory.sources is not None
        self.sources = {name for name in inventory.sources or () if name.endswith(SOURCE_SUFFIXES)}


@dataclass(frozen=True)
class Pair:
    old: Side
    new: Side
    target: str

    @property
    def both_built_here(self) -> bool:
        return self.old.built_here and self.new.built_here

    @property
    def same_kind_of_build(self) -> bool:
        """Returns whether the sources and impls of the two builds can be compared.

        A wheel for many GPUs holds files and impls that a build for one GPU rightly leaves out.
        """
        if self.old.built_here or not self.new.built_here:
            return True
        names = (name for library in self.old.libraries.values() for name in library.images)
        images = list(filter(None, map(Image.parse, names)))
        one_arch = len({image.arch for image in images}) == 1
        return one_arch and any(map(Target.parse(self.target).runs, images))

    @property
    def same_depth(self) -> bool:
        return self.old.inventory.fast == self.new.inventory.fast

    def moved_floors(self) -> Iterator[tuple[Floor, Floor]]:
        old = {f.name: f for f in self.old.inventory.floors or () if self.same_depth}
        for floor in self.new.inventory.floors or ():
            if floor.name in old and old[floor.name].needs != floor.needs:
                yield old[floor.name], floor
