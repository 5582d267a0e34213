"""The runtime that a device has beside its accelerator, and what it makes of a plan's host operators."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from offloadlab.base.words import count, listing
from offloadlab.ir import Node
from offloadlab.ops.registry import Kernel

_MOST_NAMED = 4


class HostRuntime(ABC):
    name: str
    """As a reader would name it."""
    runtime: str
    """As `reference.runtime_of` would."""
    device: str
    """What it runs on, with an article."""

    @property
    @abstractmethod
    def absence(self) -> str | None:
        """Why it cannot be tried on this machine, as the end of a sentence; None if it can."""

    @abstractmethod
    def kernel(self, node: Node) -> Kernel | None:
        """None leaves the node to the reference."""

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why it cannot run the node. None if it can, or if there is no way to ask."""


@dataclass(frozen=True)
class HostSupport:
    """The outcome of trying each of a plan's host operators on the device's runtime."""

    host: HostRuntime
    running: frozenset[Node] = frozenset()
    refused: Mapping[Node, str] = field(default_factory=dict)
    """With the runtime's reason for each. Any of them keeps the model from running on the device."""
    untried: tuple[Node, ...] = ()
    """All of them, if the runtime is not installed."""

    @staticmethod
    def of(host: HostRuntime, operators: Mapping[Node, Node]) -> "HostSupport":
        """`operators` takes each node of the plan's graph to the form in which it is deployed."""
        if host.absence:
            return HostSupport(host, untried=tuple(operators))
        refused = {node: reason for node, copy in operators.items() if (reason := host.refusal(copy))}
        running = frozenset(node for node, copy in operators.items() if host.kernel(copy))
        return HostSupport(host, running, dict(sorted(refused.items(), key=lambda pair: pair[0].index or 0)))

    @property
    def obstacle(self) -> str | None:
        """Why the model will not run on the device, in sentences; None if nothing was refused."""
        if not self.refused:
            return None
        by_reason = defaultdict(list)
        for node, reason in self.refused.items():
            by_reason[reason].append(node)
        said = [
            reason if len(by_reason) == 1 else f"{reason} (at {listing((n.index for n in nodes), most=3)})"
            for reason, nodes in list(by_reason.items())[:_MOST_NAMED]
        ]
        return (
            f"{self.host.name} cannot run {listing(self.refused, most=_MOST_NAMED)}, so this model will not "
            f"run on {self.host.device}. It says: {'; '.join(said)}."
        )

    def caveats(self) -> Iterator[str]:
        if self.untried:
            yield (
                f"Whether {self.host.name} can run the {count(len(self.untried), 'host operator')} was not "
                f"tried: {self.host.absence}"
            )
