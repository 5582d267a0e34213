"""The reference: a NumPy interpreter that is bit-exact with a named arithmetic."""

from offloadlab.reference.program import (
    Program,
    check_arithmetic,
    default_arithmetic,
    failed_node,
    prepare,
    with_second_opinion,
)
from offloadlab.reference.runtimes import (
    SECOND_OPINION,
    has_body,
    needs_whole_model,
    runtime_of,
    why_no_second_opinion,
)

__all__ = [
    "SECOND_OPINION",
    "Program",
    "check_arithmetic",
    "default_arithmetic",
    "failed_node",
    "has_body",
    "needs_whole_model",
    "prepare",
    "runtime_of",
    "why_no_second_opinion",
    "with_second_opinion",
]
