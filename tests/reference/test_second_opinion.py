"""`onnx.reference` judges the standard operators that both sides would otherwise run on ONNX Runtime."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.ir import OPAQUE
from tests.support.onnx_models import floats, model_bytes

CONSTANTS = {
    **{f"w{gates}": floats(2, 3 * gates, 4) / 2 for gates in (1, 3, 4)},
    **{f"r{gates}": floats(2, 3 * gates, 3) / 2 for gates in (1, 3, 4)},
    "full": np.int32([5, 5]),
    "short": np.int32([5, 2]),
    "rows": np.int64([[3], [0]]),
    "updates": floats(2, 2, 4),
    "two": np.int64([2]),
}
BOTH_WAYS = 'hidden_size=3, direction="bidirectional"'


def plan_of(body, dtype="float", shape="5,2,4"):
    half = {name: x.astype(np.float16) for name, x in CONSTANTS.items() if x.dtype == np.float32}
    constants = CONSTANTS | (half if dtype == "float16" else {})
    graph = ol.load(model_bytes(f"g ({dtype}[{shape}] x) => ({dtype}[] y) {{ {body} }}", **constants))
    assert graph.nodes[0].op == OPAQUE
    return ol.partition(graph, "onnxruntime")


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    "body",
    [
        f"y = LSTM<{BOTH_WAYS}>(x, w4, r4)",
        f'"", "", y = LSTM<{BOTH_WAYS}>(x, w4, r4, "", full)',
        f'"", y = GRU<{BOTH_WAYS}, linear_before_reset=1>(x, w3, r3)',
        f'y = GRU<{BOTH_WAYS}, activations=["Sigmoid", "Tanh", "Sigmoid", "Tanh"]>(x, w3, r3)',
        f"y = RNN<{BOTH_WAYS}>(x, w1, r1)",
        "y = ScatterND(x, rows, updates)",
        "y, i = TopK(x, two)",
        'y = Einsum<equation="abc,dbc->ad">(x, x)',
    ],
)
def test_it_agrees_with_the_runtime_and_sees_a_fault(body, dtype):
    plan = plan_of(body, dtype)
    result = ol.compare(plan)
    assert result.passed and result.coverage.compared == (0,), result.answer
    assert "onnx.reference" in result.answer
    assert ol.compare(ol.inject(plan, 0, lambda y: y * 1.05)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"y = LSTM<{BOTH_WAYS}, clip=0.1>(x, w4, r4)", "ignores its attribute clip"),
        (f'y = GRU<{BOTH_WAYS}, activations=["Relu", "Tanh", "Relu", "Tanh"]>(x, w3, r3)', "activations"),
        (f'y = LSTM<{BOTH_WAYS}>(x, w4, r4, "", short)', "ignores sequence lengths"),
        ("y, i = MaxPool<kernel_shape=[3], pads=[1,1]>(x)", "wrong indices"),
        ("y = RandomNormalLike(x)", "random"),
    ],
)
def test_what_it_would_get_wrong_is_not_compared(body, reason):
    result = ol.compare(plan_of(body))
    assert (result.verdict, result.coverage.not_compared) == ("unchecked", (0,)), result.answer
    assert reason in result.operators[0].why_not_compared


def test_it_does_not_make_a_check_of_a_target_without_an_engine():
    graph = plan_of("y = ScatterND(x, rows, updates)").graph
    assert ol.compare(ol.partition(graph, ol.Target("t", "opaque"))).verdict == "unchecked"
