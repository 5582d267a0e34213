"""Small graphs and targets that the partitioner's tests share."""

import numpy as np
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.partitioning import Executable, NoEngine

# Each kind of vertex has a unary and a binary operator, so that any DAG can be spelled in it.
KINDS = {"a": (ops.relu, ops.add), "b": (ops.tanh, ops.maximum), "host": (ops.sin, ops.subtract)}


def target_of(kind, merge="fewest"):
    return ol.Target(kind, [function.__name__ for function in KINDS[kind]], merge=merge)


@st.composite
def dags(draw, kinds=("a", "host"), most=9):
    """A graph whose operator i reads one or two earlier values. Whatever nothing reads is an output."""
    values = [ol.input("x", (3,), "float32"), ol.input("y", (3,), "float32")]
    inputs, read = list(values), set()
    for _ in range(draw(st.integers(1, most))):
        operands = draw(st.lists(st.sampled_from(values[::-1]), min_size=1, max_size=2))
        values.append(KINDS[draw(st.sampled_from(kinds))][len(operands) - 1](*operands))
        read.update(operands)
    extra = draw(st.lists(st.sampled_from(values), max_size=2))
    return ol.graph([value for value in values[2:] if value not in read] + extra, inputs=inputs)


def samples(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-2, 2, value.shape).astype(value.dtype) for value in graph.inputs]


def quantized_conv(x, seed=0, channels=4, scale=0.4, **options):
    """conv to int32, bias, requantize: the spelled-out form."""
    rng = np.random.default_rng(seed)
    weights = ol.constant(rng.integers(-100, 100, (channels, 3, 3, x.shape[3]), dtype=np.int8), scale=0.01)
    y = ops.conv2d(x, weights, **{"padding": "same", **options})
    y = ops.bias_add(y, ol.constant(rng.integers(-50, 50, channels, dtype=np.int32)))
    return ops.requantize(y, scale=scale, zero_point=0, dtype="int8")


def conv_chain(length=3):
    """Three operators per convolution, with scales that keep every result away from saturation."""
    y = ol.input("x", (1, 8, 8, 4), "int8", scale=0.02, zero_point=0)
    for step in range(length):
        y = quantized_conv(y, seed=step, scale=0.02 * 5 ** (step + 1))
    return ol.graph(y)


def float_chain():
    """relu, add, relu, relu, add, relu: operators of kind "a", each add with a constant of its own."""
    y = ol.input("x", (1, 8), "float32")
    for step in (0.25, 0.5):
        y = ops.relu(ops.add(ops.relu(y), ol.constant(np.full((1, 8), step, np.float32))))
    return ol.graph(y)


class FaultyWhenFused(NoEngine):
    """Right on every single operator, but wrong where a relu feeds a relu within one region."""

    def compile(self, region, device=None):
        honest = super().compile(region, device)
        makers = [region.graph.producer.get(node.inputs[0]) for node in region.nodes if node.op == "relu"]
        offset = any(maker and maker.op == "relu" for maker in makers)
        return Executable(lambda inputs: [output + offset for output in honest.run(inputs)])

    def shares_runtime(self, node, runtime):
        return False
