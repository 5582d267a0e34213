"""All that the rest of the library may know about a model format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from offloadlab.ir import Graph

DeclaredShapes = Mapping[str, tuple[int | None, ...] | None]
"""By input name: the shape with None for each open axis, or None if even the rank is open."""


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    """Its name in `Origin.format` and in result files."""
    title: str
    """Its name in messages."""
    suffix: str
    read: Callable[..., Graph]
    """Takes the bytes and, by keyword, `name`, `folder`, `shapes`, `constants` and `weights`."""
    write: Callable[[Graph], bytes]
    """For a file that the user gets. It warns of anything in the graph's own file that it leaves out."""
    declared_inputs: Callable[[bytes], DeclaredShapes]
    arithmetic: str
    """The named arithmetic of the format's own runtime."""
    runtime: str
    """The runtime that runs the operators for which the reference has no kernel."""
    layout: str
    """Where images usually have their channels: "NHWC" or "NCHW"."""
    uses_qdq: bool
    """Whether a quantized operator is written as dequantize → float operator → quantize."""
    conversion_labels: Mapping[str, str]
    """Its names for quantize, dequantize and requantize, for the rows of the nodes that a pass adds."""
    default_target: str
    is_compiled: bool = False
    """Whether its files are what a compiler writes, so that their placement is fixed."""
    is_lowered: bool = False
    """Whether its files are an exporter's last steps, which only another export changes. Their operators are
    named after the modules that they came from."""
