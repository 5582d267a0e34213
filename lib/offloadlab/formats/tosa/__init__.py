"""TOSA 1.0 graphs, as ExecuTorch hands them to a compiler."""

from offloadlab.formats.tosa.reader import read
from offloadlab.formats.tosa.writer import write

__all__ = ["read", "write"]
