"""x × weight ÷ output scale for every int8 x, by each named arithmetic and by each kernel here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from offloadlab import backends, formats, ir, ops, partitioning, reference
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.formats import tflite
from offloadlab.ir import Array, Graph
from offloadlab.ops import arithmetic
from offloadlab.partitioning import EngineInfo
from offloadlab.workers import litert

VALUES = np.arange(-128, 128, dtype=np.int8)

RULES: dict[str, arithmetic.Rounding] = {
    "once, ties up": arithmetic.upward,
    "once, ties away": arithmetic.to_nearest,
    "once, ties to even": arithmetic.in_float32,
    "twice, ties up": arithmetic.double_rounding_upward,
    "twice, ties away": arithmetic.double_rounding,
}
_TIES: dict[str, Callable[[Array], Array]] = {
    "ties up": np.ceil,
    "ties away": arithmetic.round_away,
    "ties to even": np.rint,
}


@dataclass(frozen=True)
class Problem:
    dense: bool
    weight: int
    output_scale: float

    @property
    def exact(self) -> Array:
        return VALUES.astype(np.float64) * self.weight / self.output_scale

    @property
    def graph(self) -> Graph:
        x = ops.input("x", (256, 1) if self.dense else (1, 16, 16, 1), "int8", scale=1.0, zero_point=0)
        w = ops.constant(np.full((1,) * x.type.rank, self.weight, np.int8), scale=1.0)
        product = ops.dense if self.dense else ops.conv2d
        y = product(x, w, np.zeros(1, np.int32), scale=self.output_scale, zero_point=0, dtype="int8")
        return ir.collect([y])

    def breaks_ties_by(self, rule: str, values: Array) -> bool:
        """Whether the results that lie exactly halfway went where that rule's name says."""
        ties = (self.exact % 1 == 0.5) & (np.abs(self.exact) < VALUES.max())
        wanted = _TIES[rule.partition(", ")[2]](self.exact[ties])
        return np.array_equal(values[ties], wanted)

    def rules_giving(self, values: Array) -> tuple[str, ...]:
        products, ratio = VALUES.astype(np.int64) * self.weight, 1 / float(np.float32(self.output_scale))
        results = {name: np.clip(rule(ratio)(products), -128, 127) for name, rule in RULES.items()}
        return tuple(name for name, result in results.items() if np.array_equal(result, values))


@public
@dataclass(frozen=True, eq=False)
class Rounded:
    """One row of the rounding playground.

    Attributes:
        values: The results, for x from -128 to 127.
        rules: The names of the rounding rules that give all of those.
        engine: What computed them. None for a named arithmetic, which is the reference's own.
    """

    values: Array
    rules: tuple[str, ...]
    engine: EngineInfo | None


def _rounded(problem: Problem, outputs: list[Array], engine: EngineInfo | None) -> Rounded:
    values = outputs[0].ravel()
    return Rounded(values, problem.rules_giving(values), engine)


def _inputs(graph: Graph) -> list[Array]:
    return [VALUES.reshape(graph.inputs[0].shape)]


def _by_arithmetic(name: str, problem: Problem) -> Rounded:
    graph = problem.graph
    return _rounded(problem, reference.prepare(graph, name).run(_inputs(graph)), None)


def _by_litert(kernels: litert.Kernels, problem: Problem) -> Rounded:
    graph = problem.graph
    outputs = litert.load(tflite.write(graph).data, kernels).run(_inputs(graph))
    return _rounded(problem, outputs, EngineInfo("LiteRT", litert.version(), "library"))


def _by_target(name: str, problem: Problem) -> Rounded:
    graph = _as_onnx(problem) if name == "onnxruntime" else problem.graph
    target = backends.target(name)
    plan = partitioning.partition(graph, [target])
    if not plan.regions:
        raise TargetError(f"It does not take this operator: {'; '.join(map(str, plan.operators[0].reasons))}")
    return _rounded(problem, partitioning.compile_plan(plan).run(_inputs(graph)), target.engine.info())


def _as_onnx(problem: Problem) -> Graph:
    """Written directly, since the ONNX writer takes no quantized graph that was built here."""
    from onnx import TensorProto, helper, numpy_helper

    shape = (256, 1) if problem.dense else (1, 1, 16, 16)
    constants: dict[str, Array] = {
        "one": np.array(1, np.float32),
        "zero": np.array(0, np.int8),
        "w": np.full((1,) * len(shape), problem.weight, np.int8),
        "scale": np.array(problem.output_scale, np.float32),
    }
    operands = ["x", "one", "zero", "w", "one", "zero", "scale", "zero"]
    graph = helper.make_graph(
        [helper.make_node("QLinearMatMul" if problem.dense else "QLinearConv", operands, ["y"])],
        "rescaling",
        [helper.make_tensor_value_info("x", TensorProto.INT8, shape)],
        [helper.make_tensor_value_info("y", TensorProto.INT8, shape)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return formats.load(model.SerializeToString())


Source = Callable[[Problem], Rounded]

ARITHMETICS: dict[str, Source] = {name: partial(_by_arithmetic, name) for name in arithmetic.ARITHMETICS}
KERNELS: dict[str, Source] = {
    "LiteRT reference": partial(_by_litert, "reference"),
    "LiteRT optimized": partial(_by_litert, "optimized"),
    **{
        name: partial(_by_target, name)
        for name in ("xnnpack", "onnxruntime", "ethos-u55-128", "ethos-u85-256", "ethos-n78", "acl")
    },
}
