"""Checks that a public function was given the right kind of value, and says what makes one."""

from offloadlab.base.errors import InputError
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Dataset
from offloadlab.ir import Graph, Value
from offloadlab.partitioning import Plan, Region
from offloadlab.tools.check import Check

_MADE_BY: dict[type, str] = {
    Value: "a value (from ol.input, ol.constant or ops)",
    Graph: "a graph (from ol.load or ol.graph)",
    Plan: "a plan (from ol.partition)",
    Region: "a region",
    Dataset: "a dataset (from ol.Dataset)",
    Comparison: "a result (from ol.compare)",
    Fidelity: "a fidelity (from ol.compare with original=)",
    Check: "a check (from ol.check)",
}


def expect(argument: object, function: str, *kinds: type) -> None:
    if not isinstance(argument, kinds):
        wanted = " or ".join(_MADE_BY[kind] for kind in kinds)
        raise InputError(f"ol.{function} takes {wanted}, not {type(argument).__name__}.")
