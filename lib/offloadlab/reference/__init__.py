"""The reference: a NumPy interpreter that is bit-exact with a named arithmetic."""

from offloadlab.reference.inputs import bind_inputs
from offloadlab.reference.program import Program, check_arithmetic, default_arithmetic, prepare
from offloadlab.reference.runtimes import runtime_of

__all__ = ["Program", "bind_inputs", "check_arithmetic", "default_arithmetic", "prepare", "runtime_of"]
