"""What `ol.export` gives: the folder, and all that is said about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.quantities import in_bytes
from offloadlab.base.words import count, listing
from offloadlab.comparison.arena import Arena, excess
from offloadlab.comparison.budget import milliseconds, time_phrase
from offloadlab.comparison.overruns import operators
from offloadlab.comparison.result import Comparison
from offloadlab.formats.tflite import needs
from offloadlab.partitioning.deployment import CompiledFile
from offloadlab.tools.export import c_code
from offloadlab.tools.export.vectors import Vectors

SOURCE, INPUTS, OUTPUTS = "source", "test_inputs.bin", "test_outputs.bin"


@public
@dataclass(frozen=True, eq=False, repr=False)
class Firmware(Displayable):
    """A folder that `ol.export` has written.

    Attributes:
        folder: Its path.
        model: The path of the compiled model in it.
        arena_bytes: The size of the arena for TFLite Micro, with the margin.
        warnings: What to settle before shipping, a sentence each.
    """

    folder: Path
    name: str
    """What the names of its files and of everything in the code start with."""
    result: Comparison
    file: CompiledFile
    arena: Arena
    methods: Sequence[str]
    vectors: Vectors

    tensor_columns = ("Tensor", "Name", "Type", "Shape", "Scale", "Zero point")

    @property
    def model_name(self) -> str:
        return f"{self.name}{self.file.suffix}"

    @property
    def model(self) -> Path:
        return self.folder / self.model_name

    @property
    def arena_bytes(self) -> int:
        return self.arena.size

    @property
    def facts(self) -> dict[str, str]:
        plan = self.result.plan
        parts = listing(f"{size:,} for {what}" for what, size in self.arena.parts.items())
        facts = {
            "Model": f"{in_bytes(len(self.file.data))}, compiled by {self.file.compiler}",
            "Arena": f"{in_bytes(self.arena.size)}: {parts}",
            "Operators": listing(needs.operators(self.file.model.origin.encoding)),
        }
        if (time := milliseconds(plan.cost, self.result.budget)) is not None:
            facts["Estimated time"] = time_phrase(plan.cost.npu_cycles, time, bool(plan.host_rows))
        return facts

    @property
    def notes(self) -> tuple[str, ...]:
        graph, vectors = self.result.plan.graph, self.vectors
        paired = (
            f"Input {vectors.fed.index(place)} is state: before each run after the first, copy output "
            f"{vectors.read[graph.outputs.index(state.after)]} of the run before into it"
            f"{', converted to its own scale and type' * state.is_converted}. It starts at a real zero."
            for state in graph.state
            if state.before in graph.inputs and (place := graph.inputs.index(state.before)) in vectors.fed
        )
        hidden = "The model keeps state in the arena from run to run, so nothing else may use that memory."
        return (*self.file.notes, *[hidden] * bool(graph.hidden_state), *paired)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._warnings())

    def _warnings(self) -> Iterator[str]:
        result = self.result
        for limit in result.limits:
            if limit.name == "sram" and (
                warning := excess(self.arena, int(limit.needed), int(limit.allowed))
            ):
                yield warning
        yield from self.file.warnings
        if result.plan.host_support:
            yield from result.plan.host_support.caveats()
        if result.has_gaps:
            yield f"{count(len(result.coverage.not_compared), 'operator')} could not be compared."
        if idle := result.coverage.not_exercised:
            yield f"The inputs did not exercise {operators(idle)}, where a fault could go unseen."
        if not self.vectors.vary:
            yield "The expected outputs never vary, so the self-test proves little. Give more, real inputs."

    @property
    def tensor_rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for role, values in (("input", self.file.model.inputs), ("output", self.file.model.outputs)):
            for place, value in enumerate(values):
                scales, zero_points = c_code.quantization(value)
                shape, name = "×".join(map(str, value.shape)) or "scalar", c_code.identifier(value.name)
                steps = (listing(map(np.float32, scales), most=3), listing(zero_points, most=3))
                rows.append((f"{role} {place}", name, value.dtype, shape, *steps))
        return rows

    @property
    def files(self) -> Mapping[str, str]:
        name = self.name
        return {
            self.model_name: "the compiled model: the bytes that gave the test vectors",
            f"{name}_model.c, .h": "the same as an aligned array; the arena's size; the inputs and outputs",
            f"{name}_resolver.h": "exactly the operators that TFLite Micro needs for it",
            f"{name}_runtime.cc": "the model on TFLite Micro",
            f"{name}_self_test.c, .h": "compares the board's outputs with the simulator's, and prints them",
            f"{name}_test_vectors.c, .h": "the self-test's inputs and expected outputs",
            f"{INPUTS}, {OUTPUTS}": "the same as raw bytes, sample after sample",
            "interface.json": "the arena, operators, inputs and outputs, for scripts",
            "result.json, report.html": "the comparison that it passed",
            f"{SOURCE}/": "what it was compiled from",
        }

    def summary(self, folder: object) -> str:
        """A page that may be passed on names the folder without its path."""
        return f"Exported {self.model_name} for {self.result.plan.targets[0].name} to the folder {folder}."

    def __str__(self) -> str:
        facts = (f"{name}: {fact}" for name, fact in self.facts.items())
        return "\n".join(
            [self.summary(self.folder), *self.warnings, *facts, *self.notes, "README.md says how to use it."]
        )

    def __repr__(self) -> str:
        return f"<firmware: {self.summary(self.folder)}>"
