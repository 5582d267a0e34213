"""A model in the making, whose tensors know their types."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from offloadlab.formats.tflite.sketch import Sketch

SAME, VALID = 0, 1
"""The schema's kinds of padding."""
WEIGHTS = ["dense", "sparse", "palette", "input"]
"""Any values; two zeros in every four; a few distinct values; or given at run time."""
ONE_SIGNED = "one-signed"
"""Weights that are large, and have one sign in each channel, so that their sums grow as far as they can."""

Shape = Sequence[int]
Pair = Sequence[int]


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    dtype: str
    scale: Any
    """One number, or for weights one for each channel."""
    zero_point: int


Results = TypeVar("Results", Tensor, list[Tensor])


class Net:
    """A sketch with the randomness to choose what is left open. A float one ignores scales."""

    def __init__(self, seed: int = 0, dtype: str = "int8") -> None:
        self.random, self.dtype = random.Random(seed), dtype
        self.numbers = np.random.default_rng(seed)
        self.sketch = Sketch()
        self.graph = self.sketch.graph
        self.weights = "dense"
        """How the next layers' weights are drawn: one of WEIGHTS, or ONE_SIGNED."""

    def tensor(
        self,
        shape: Any,
        scale: Any = None,
        zero_point: int | None = None,
        dtype: str | None = None,
        data: Any = None,
        axis: int = 0,
    ) -> Tensor:
        dtype = dtype or self.dtype
        if scale is None:
            scale = self.random.uniform(0.01, 0.08) / (256 if dtype == "int16" else 1)
        if zero_point is None:
            zero_point = 128 * (dtype == "uint8") + self.random.randint(-30, 30) if "8" in dtype else 0
        shape, quantized = tuple(map(int, shape)), np.any(scale) and dtype != "float32"
        buffer = 0 if data is None else self.sketch.buffer(np.asarray(data, dtype).tobytes())
        name = f"tensor{len(self.graph.tensors)}"
        index = self.sketch.tensor(
            shape, dtype, scale if quantized else None, zero_point, buffer=buffer, name=name
        )
        if quantized:
            self.graph.tensors[index].quantization.quantizedDimension = axis
        return Tensor(index, shape, dtype, scale, zero_point)

    def like(self, x: Tensor, shape: Any = None) -> Tensor:
        return self.tensor(x.shape if shape is None else shape, x.scale, x.zero_point, x.dtype)

    def input(self, shape: Shape, **quantization: Any) -> Tensor:
        x = self.tensor(shape, **quantization)
        self.graph.inputs.append(x.index)
        return x

    def constant(self, shape: Shape, **quantization: Any) -> Tensor:
        if self.dtype == "float32":
            return self.tensor(shape, data=self.numbers.uniform(-2, 2, shape))
        limits = np.iinfo(self.dtype)
        return self.tensor(shape, data=self.numbers.integers(limits.min, limits.max, shape), **quantization)

    def integers(self, values: Any, dtype: str = "int32") -> Tensor:
        return self.tensor(np.shape(values), 0, dtype=dtype, data=values)

    def op(
        self, name: str, inputs: Sequence[Tensor], outputs: Results, options: str | None = None, **fields: Any
    ) -> Results:
        results = outputs if isinstance(outputs, list) else [outputs]
        self.sketch.operator(name, [x.index for x in inputs], [y.index for y in results], options, **fields)
        return outputs

    def finish(self, *outputs: Tensor) -> bytes:
        self.graph.outputs = [y.index for y in outputs]
        return self.sketch.data

    def pair(self, low: int, high: int) -> Pair:
        return self.random.randint(low, high), self.random.randint(low, high)

    def activation(self) -> int:
        return self.random.choice([0, 0, 1, 2, 3])
