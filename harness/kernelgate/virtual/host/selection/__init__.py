"""The device server's side of choosing tests, and of noting what each test uses."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from kernelgate.virtual.guest.protocol.messages import FileReply, Select, Use, Used
from kernelgate.virtual.host.modules import Module


class Selector(Protocol):
    """Answers pytest's questions. `checks/selection` has the one implementation."""

    @property
    def notes_uses(self) -> bool: ...

    def describe(self, path: str) -> FileReply: ...

    def left_out(self, question: Select) -> set[str]:
        """Returns those of the collected tests that are not to run."""


@dataclass
class Uses:
    """The graph of `guest/uses.py`, joined over all processes."""

    graph: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The tests whose process has lived to send its notes.
    noted: set[str] = field(default_factory=set)
    # The module and the name of each kernel in the graph. An unreadable module is None.
    kernels: dict[str, tuple[Module | None, str]] = field(default_factory=dict)

    def add(self, event: Used) -> None:
        self.graph[event.scope].update(event.uses)
        if event.scope.startswith(Use.TEST):
            self.noted.add(event.scope.removeprefix(Use.TEST))

    def name_kernels(self, decided: Mapping[int, tuple[Module | None, str]]) -> None:
        """Notes the kernel of each decision.

        Host code asks about a kernel only once, so all tests use one that none is seen to launch.
        """
        self.kernels = {f"{Use.LAUNCH}{number}": each for number, each in decided.items()}
        launched = {self.kernels.get(use) for uses in self.graph.values() for use in uses}
        self.graph[Use.SHARED] |= {use for use, k in self.kernels.items() if k not in launched}

    def of(self, scope: str) -> set[str]:
        """Returns all that a scope leads to."""
        found, waiting = set[str](), [scope]
        while waiting:
            new = self.graph.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found
