import numpy as np
import onnx
import onnx.inliner
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from tests.support.onnx_models import check_against_runtime, floats, parsed

OWN = '<domain: "custom", opset_import: ["": 21, "custom": 1]>'
BLOCK = f"{OWN} Block (a, w, b) => (o) {{ c = Conv<pads=[1,1,1,1]>(a, w, b) o = Relu(c) }}"


def two_blocks():
    text = "g (float[1,3,8,8] x) => (float[1,3,8,8] y) { c = custom.Block(x, w, b) y = custom.Block(c, w) }"
    return parsed(text + BLOCK, w=floats(3, 3, 3, 3), b=floats(3))


def test_the_operators_inside_are_placed_and_compared():
    graph = check_against_runtime(two_blocks().SerializeToString(), [floats(1, 3, 8, 8)])
    plan = ol.partition(graph, "bnns")
    assert [(row.index, row.op, row.placement) for row in plan.operators] == [
        (index, op, "accelerator") for index, op in enumerate(["Conv", "Relu"] * 2)
    ]
    assert ol.compare(plan).passed


def test_each_operator_is_named_after_its_call_and_a_note_says_so():
    model = two_blocks()
    model.graph.node[0].name = "stem"
    graph = ol.load(model.SerializeToString())
    assert [node.name for node in graph.nodes] == ["stem/Conv", "stem/Relu", "Block_1/Conv", "Block_1/Relu"]
    assert "2 calls of the model's own functions (Block)" in graph.origin.notes[0]


def test_the_saved_model_is_valid_and_the_same(tmp_path):
    graph = ol.load(two_blocks().SerializeToString())
    ol.save(graph, tmp_path / "copy.onnx")
    onnx.checker.check_model(tmp_path / "copy.onnx", full_check=True)
    x = floats(1, 3, 8, 8)
    np.testing.assert_array_equal(ol.run(ol.load(tmp_path / "copy.onnx"), x), ol.run(graph, x))


LIBRARY = f"""
    {OWN} Leak <slope: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
    {OWN} Plain <slope> (x) => (y) {{ t = LeakyRelu<alpha: float = @slope>(x) y = Neg(t) }}
    {OWN} Outer <k> (t) => (x) {{ y = custom.Leak<slope: float = @k>(t) x = Add(y, t) }}
    {OWN} Pair (x) => (y, t) {{ t = Sin(x) y = Mul(t, x) }}
    {OWN} Branch (x) => (y) {{
        m = ReduceMax<keepdims=0>(x) h = Constant<value_float=0.5>() c = Greater(m, h)
        y = If(c) <then_branch = a () => (float[6] p) {{ p = custom.Leak(x) }},
                   else_branch = b () => (float[6] q) {{ t = Abs(x) q = Add(t, m) }}>
    }}"""
CALLS = [
    "{1} = custom.Leak({0})",
    "{1} = custom.Leak<slope=2.0>({0})",
    "{1} = custom.Plain({0})",
    "{1} = custom.Outer<k=3.0>({0})",
    "unused{1}, {1} = custom.Pair({0})",
    "{1} = custom.Branch({0})",
    "{1} = Cos({0})",
]


@given(st.lists(st.sampled_from(CALLS), min_size=1, max_size=3))
def test_any_chain_of_calls_is_as_for_onnx_runtime_and_onnx_inliner(calls):
    names = [*["x", "t", "m"][: len(calls)], "y"]
    body = " ".join(call.format(*names[i : i + 2]) for i, call in enumerate(calls))
    model = parsed(f"g (float[6] x) => (float[6] y) {{ {body} }} {LIBRARY}")
    graph = check_against_runtime(model.SerializeToString(), [floats(6)], fallback=True)
    theirs = onnx.inliner.inline_local_functions(model).graph.node
    assert [(node.index, node.label) for node in graph.nodes] == list(enumerate(n.op_type for n in theirs))


def test_a_function_may_return_its_input_and_be_overloaded():
    model = parsed(
        f"g (float[2] x) => (float[2] a, float[2] b) {{ a, t = custom.F(x) b = custom.F(t) }} "
        f"{OWN} F (x) => (x, y) {{ y = Neg(x) }} {OWN} F (x) => (y) {{ y = Add(x, x) }}"
    )
    model.functions[1].overload = model.graph.node[1].overload = "twice"
    found = ol.run(ol.load(model.SerializeToString()), np.float32([1, 2]), fallback=False)
    assert [y.tolist() for y in found] == [[1, 2], [-2, -4]]


@pytest.mark.parametrize(("op", "label"), [("Relu", "Relu"), ("Softmax", "custom.F")])
def test_another_opset_matters_only_where_it_changes_an_operator(op, label):
    function = f'<domain: "custom", opset_import: ["": {12 if op == "Softmax" else 18}]> F (x) => (y)'
    model = parsed(f"g (float[2] x) => (float[2] y) {{ y = custom.F(x) }} {function} {{ y = {op}(x) }}")
    assert [node.label for node in ol.load(model.SerializeToString()).nodes] == [label]


def test_a_function_that_calls_itself_is_an_error():
    model = parsed(
        f"g (float[2] x) => (float[2] y) {{ y = custom.F(x) }} {OWN} F (x) => (y) {{ y = custom.F(x) }}"
    )
    with pytest.raises(ol.ModelError, match="'F' calls itself"):
        ol.load(model.SerializeToString())


def test_the_limit_on_operators_counts_those_inside(monkeypatch):
    monkeypatch.setenv("OFFLOADLAB_MAX_OPERATORS", "3")
    with pytest.raises(ol.LimitError, match="functions inlined"):
        ol.load(two_blocks().SerializeToString())
