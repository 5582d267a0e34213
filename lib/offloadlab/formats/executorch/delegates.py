"""A delegate is an opaque node. Only its backend knows what its bytes mean."""

from collections.abc import Mapping
from dataclasses import dataclass

from offloadlab.ir import Node


@dataclass(frozen=True, eq=False, repr=False)
class Delegate:
    """The `encoding` of the Source of each node that calls it."""

    number: int
    backend: str
    data: bytes
    specs: Mapping[str, str]
    """What it was compiled with. They can hold the user's paths, so they are no attributes of the node."""
    named_data: Mapping[str, bytes]
    """What the program stores for all of its delegates."""

    def __str__(self) -> str:
        return f"delegate {self.number}"


def delegate_of(node: Node) -> Delegate | None:
    encoding = node.source.encoding if node.source else None
    return encoding if isinstance(encoding, Delegate) else None
