import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.partitioning import NoEngine
from tests.support.graphs import conv_chain, quantized_conv, samples, target_of
from tests.support.rules import reasons


def x(name="x"):
    return ol.input(name, (2,), "float32")


def regions(plan):
    return [[node.op for node in region.nodes] for region in plan.regions]


def small_npu(**options):
    convolution = ol.pattern(
        "conv2d bias_add? requantize",
        ol.require("stride size", lambda unit: len(unit.attrs["strides"]), equals=2),
        ol.require("strides", lambda unit: unit.attrs["strides"], at_most=2),
        ol.require("batch size", lambda unit: unit.data.shape[0], equals=1),
        ol.require("dtype", lambda unit: unit.data.dtype, one_of=["int8", "uint8"]),
    )
    return ol.Target("npu", [convolution, "reshape"], **options)


def int8_input(batch=1):
    return ol.input("x", (batch, 8, 8, 4), "int8", scale=0.02, zero_point=0)


def test_a_host_operator_between_two_uses_splits_the_region():
    a = ops.relu(x())
    plan = ol.partition(ol.graph(ops.add(a, ops.sin(a))), target_of("a"))
    assert regions(plan) == [["relu"], ["add"]]
    assert reasons(plan, 1) == ["a has no rule for sin"]
    assert str(plan.splits[0]) == (
        "a has 2 regions, the fewest possible: a path through the model leaves it and comes back, "
        "at operator 1 (sin)."
    )


@pytest.mark.parametrize("merge", ["connected", "fewest"])
def test_crossed_paths_never_form_both_pairs(merge):
    p, q = ops.relu(x()), ops.relu(x("z"))
    graph = ol.graph(ops.add(p, ops.sin(q)), ops.add(q, ops.sin(p)))
    plan = ol.partition(graph, target_of("a", merge))
    where = [row.region for row in plan.operators]
    assert not (where[0] == where[3] and where[1] == where[5])
    np.testing.assert_array_equal(ol.run(plan, samples(graph)), ol.run(graph, samples(graph)))


def test_an_output_returned_twice_crosses_the_boundary_once():
    data = x()
    a = ops.add(data, data)
    plan = ol.partition(ol.graph(a, ops.add(a, data), a), target_of("a"))
    outputs = ol.run(plan, np.float32([1, 2]))
    assert [output.tolist() for output in outputs] == [[2, 4], [3, 6], [2, 4]]
    assert not np.shares_memory(outputs[0], outputs[2])
    assert (len(plan.regions[0].outputs), plan.boundary_bytes) == (2, 3 * 8)


def test_a_split_with_one_half_on_the_host_stays_flat_and_ordered():
    left, right = ops.split(x(), 2, axis=0)
    plan = ol.partition(
        ol.graph(ops.negative(right), ops.relu(left), right), ol.Target("t", ["split", "relu"])
    )
    assert [output.tolist() for output in ol.run(plan, np.float32([1, 2]))] == [[-2], [1], [2]]
    assert len(plan.regions[0].outputs) == 2


def test_a_constant_or_an_input_as_output_is_a_fresh_copy_that_no_region_claims():
    data = x()
    graph = ol.graph(ops.relu(data), ol.constant(np.float32([0.5, 3])), data)
    plan = ol.partition(graph, target_of("a"))
    given = np.float32([-1, 2])
    for model in (graph, graph, plan, plan):
        outputs = ol.run(model, given)
        assert [output.tolist() for output in outputs] == [[0, 2], [0.5, 3], [-1, 2]]
        for output in outputs:
            output[:] = 9
    assert plan.regions[0].outputs == graph.outputs[:1]


def test_every_violated_constraint_is_kept_with_its_limit_and_the_value_found():
    plan = ol.partition(ol.graph(quantized_conv(int8_input(batch=2), strides=(3, 1))), small_npu())
    expected = ["strides=[3, 1], strides must be <= 2", "batch size=2, batch size must = 1"]
    assert [reasons(plan, index) for index in range(3)] == [expected] * 3
    refusal = plan.operators[0].reasons[1]
    assert (refusal.rule, refusal.limit, refusal.found) == ("batch size", "= 1", "2")


def test_forcing_makes_one_region_whose_compilation_raises_with_every_reason():
    graph = ol.graph(ops.relu(quantized_conv(int8_input(), strides=(1, 1, 1))))
    plan = ol.partition(graph, small_npu(), force=True)
    assert regions(plan) == [["conv2d", "bias_add", "requantize", "relu"]]
    with pytest.raises(ol.Error, match=r"stride size=3, stride size must = 2; npu has no rule for relu; $"):
        ol.run(plan, np.zeros((1, 8, 8, 4), np.int8))


def test_pinning_one_operator_of_a_chain_leaves_the_rest_a_reason():
    plan = ol.partition(conv_chain(), small_npu(), host=[5])
    assert [row.region for row in plan.operators] == [0, 0, 0, None, None, None, 1, 1, 1]
    assert reasons(plan, 5) == ["pinned to the host with host="]
    assert "only in a chain" in reasons(plan, 3)[0]


@pytest.mark.parametrize("index", [9, -1, "3", 1.5])
def test_pinning_an_operator_that_does_not_exist_is_an_error(index):
    with pytest.raises(ol.Error, match=r"from 0 to 8"):
        ol.partition(conv_chain(), small_npu(), host=[index])


def test_pruning_returns_regions_without_real_compute_and_says_so():
    graph = ol.graph(ops.reshape(ops.relu(quantized_conv(int8_input())), (1, 256)))
    assert len(ol.partition(graph, small_npu()).regions) == 2
    plan = ol.partition(graph, small_npu(), prune=True)
    assert regions(plan) == [["conv2d", "bias_add", "requantize"]]
    assert reasons(plan, 4)[0].startswith("pruned")


def test_targets_take_operators_by_priority_and_each_signs_its_refusals():
    graph = ol.graph(ops.sin(ops.tanh(ops.relu(x()))))
    first, second = ol.Target("first", ["relu"]), ol.Target("second", ["relu", "tanh"])
    plan = ol.partition(graph, [first, second])
    assert [region.target.name for region in plan.regions] == ["first", "second"]
    assert reasons(plan, 2) == ["first has no rule for sin", "second has no rule for sin"]
    assert regions(ol.partition(graph, [second, first])) == [["relu", "tanh"]]


def test_a_folded_operator_travels_with_its_reader():
    plan = ol.partition(ol.graph(ops.add(x(), ops.sin(ol.constant(np.float32([0, 0]))))), target_of("a"))
    assert [row.placement for row in plan.operators] == ["folded", "accelerator"]
    assert [node.op for node in plan.regions[0].graph.nodes] == ["sin", "add"]
    assert len(plan.regions[0].inputs) == 1


def test_a_plan_compiles_once():
    compiled = []

    class Counting(NoEngine):
        def compile(self, region, device=None):
            compiled.append(region)
            return super().compile(region, device)

    plan = ol.partition(ol.graph(ops.relu(x())), ol.Target("t", ["relu"], engine=Counting()))
    for arithmetic in (None, None, "litert"):
        ol.run(plan, np.float32([1, 2]), arithmetic=arithmetic)
    assert len(compiled) == 1


def test_a_device_that_the_engine_cannot_use_is_an_error():
    plan = ol.partition(ol.graph(ops.relu(x())), target_of("a"))
    with pytest.raises(ol.Error, match="cannot use a remote device"):
        ol.run(plan, np.float32([1, 2]), device=ol.Device("remote"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ol.pattern("conv2d rleu"), "rleu"),
        (lambda: ol.Target("t", ["relu"], merge="all"), "merge must be"),
        (lambda: ol.require("rank", len), "needs one of"),
        (lambda: ol.partition(conv_chain(), "xnnpak"), "Did you mean xnnpack"),
        (lambda: ol.target("xnnpack", threads=2), "no option 'threads'"),
        (lambda: ol.partition("model.tflite", "xnnpack"), "from ol.load"),
        (lambda: ol.compare(ol.input("x", (1,), "int8")), "from ol.partition"),
    ],
)
def test_mistakes_get_a_message_with_the_remedy(mistake, message):
    with pytest.raises(ol.Error, match=message):
        mistake()


def test_a_deep_chain_needs_no_recursion():
    def chain():
        y = x()
        for step in range(5000):
            y = ops.sin(y) if step % 1000 == 999 else ops.relu(y)
        return ol.graph(y)

    graph = chain()
    plans = [ol.partition(model, target_of("a", "connected")) for model in (graph, chain())]
    assert len(plans[0].regions) == 5
    assert ol.structural_equal(*plans)
    np.testing.assert_array_equal(ol.run(plans[0], samples(graph)), ol.run(graph, samples(graph)))


def test_packing_leaves_the_inputs_free_for_another_graph():
    a, b = (ol.input(name, (1, 4), "float32") for name in "ab")
    ol.pack_io(ol.partition(ol.graph(ops.add(a, b)), "xnnpack"))
    later = ol.graph(ops.relu(a))
    assert later.inputs == (a,) and len(later.nodes) == 1
