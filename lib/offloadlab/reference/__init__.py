"""The reference: a NumPy interpreter that is bit-exact with a named arithmetic."""

from offloadlab.reference.program import Program, check_arithmetic, default_arithmetic, prepare
from offloadlab.reference.runtimes import needs_whole_model, runtime_of

__all__ = [
    "Program",
    "check_arithmetic",
    "default_arithmetic",
    "needs_whole_model",
    "prepare",
    "runtime_of",
]
