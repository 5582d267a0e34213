"""The subgraphs of WHILE and IF on Ethos-U, against LiteRT, TFLite Micro and the vela command."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled
from offloadlab.formats.tflite.needs import MEMORY_PLAN
from tests.support.control_flow import if_model, while_model
from tests.support.oracles import litert_outputs, micro_outputs, random_inputs
from tests.support.tflite_files import Sketch, pack, unpack
from tests.support.vela_command import run_vela, summary_in

MODELS = {"while": while_model(), "if": if_model(), "only the body": while_model(npu_outside=False)}
each_model = pytest.mark.parametrize("data", MODELS.values(), ids=MODELS)


def saved(folder, data, name="model.tflite"):
    (folder / name).write_bytes(data)
    return folder / name


@each_model
def test_the_reference_equals_both_runtimes(data):
    graph = ol.load(data)
    inputs = random_inputs(graph)
    ol.verify([ol.run(graph, inputs, fallback=False), litert_outputs(data, inputs)])
    ol.verify([ol.run(graph, inputs, arithmetic="tflite-micro"), micro_outputs(data, inputs)])


@each_model
@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256", "xnnpack"])
def test_each_operator_of_a_subgraph_is_placed_and_compared_alone(data, target):
    result = ol.compare(ol.partition(ol.load(data), target))
    inner = [op for op in result.operators if op.subgraph and op.placement == "accelerator"]
    assert result.passed and not result.coverage.not_compared, result.answer
    assert len(inner) >= 2 and all(op.local_error is not None and not op.fused_with for op in inner)


def test_rows_and_cycles_are_those_of_the_whole_file(tmp_path):
    path = saved(tmp_path, while_model())
    result = ol.compare(plan := ol.partition(ol.load(path)))
    assert [(op.index, op.op, op.subgraph, op.region) for op in result.operators] == [
        (0, "FULLY_CONNECTED", None, 0),
        (1, "WHILE", None, None),
        (2, "LESS", "cond", None),
        (3, "ADD", "body", None),
        (4, "FULLY_CONNECTED", "body", 1),
        (5, "ADD", "body", 1),
    ]
    assert [op.runs_on for op in result.operators[2:4]] == ["TFLite Micro"] * 2
    file = run_vela(path, tmp_path)
    cycles = plan.cost.cycles
    assert plan.cost.npu_cycles == float(summary_in(tmp_path)["cycles_total"]) == sum(cycles.values())
    assert plan.cost.file_bytes == file.stat().st_size
    assert (
        f"'body' 3 times. That makes up to {cycles[0] + 3 * (cycles[4] + cycles[5]):,} cycles."
        in result.answer
    )
    inputs = random_inputs(plan.graph)
    ol.verify([ol.run(ol.load(file), inputs), micro_outputs(path.read_bytes(), inputs)])
    assert [row.subgraph for row in ol.check(file).result.operators] == [None, None, "cond", "body", "body"]


def test_a_fault_of_vela_in_a_body_is_found_reduced_and_fixed():
    plan = ol.partition(ol.load(while_model(faulty=True)))
    result = ol.compare(plan)
    assert (result.verdict, result.culprits[-2].op, result.culprits[-2].subgraph) == (
        "mismatch",
        "SUM",
        "body",
    )
    assert "sum-of-several-axes" in result.answer
    assert [node.label for node in ol.reduce(result).graph.nodes] == ["SUM"]
    assert ol.compare(ol.partition(plan.graph, host=[result.culprits[-2].index])).passed
    assert ol.compare(ol.fix(plan).plan).passed


def test_a_tensor_that_outlives_a_loop_is_overwritten_by_its_body():
    graph = ol.load(while_model(skip=True))
    result = ol.compare(ol.partition(graph))
    assert result.verdict == "mismatch"
    assert "operator 1 (WHILE) can overwrite the result of operator 0 (FULLY_CONNECTED)" in result.answer
    assert ol.compare(ol.partition(ol.load(while_model(skip=True, through=True)))).verdict == "exact"


@pytest.mark.parametrize("seed", range(8))
def test_subgraphs_share_the_arena_as_on_tflite_micro(seed):
    """Host operators alone, under a memory plan in which the tensors of different subgraphs overlap."""
    model, rng, offsets = unpack(while_model(skip=True)), np.random.default_rng(seed), []
    for subgraph in model.subgraphs:
        slots = iter(rng.permutation(5) * 16)
        offsets += [
            next(slots) if t.type == schema.TensorType.INT8 and not t.buffer else -1 for t in subgraph.tensors
        ]
    words = np.array([0, len(model.subgraphs), len(offsets), *offsets], "<i4")
    model.metadata = [schema.MetadataT(MEMORY_PLAN, len(model.buffers))]
    model.buffers.append(schema.BufferT(words.view(np.uint8)))
    graph = ol.load(data := pack(model))
    inputs = random_inputs(graph)
    ol.verify([compiled.prepare(graph).run(inputs), micro_outputs(data, inputs)])


def test_a_supplied_file_is_checked_inside_its_loop(tmp_path):
    source = saved(tmp_path, while_model())
    own = ol.check(source, options={"compiled": run_vela(source, tmp_path)}).result
    assert own.verdict == "exact" and own.coverage.compared == (0, 4, 5) and "is byte-identical" in own.answer
    other = run_vela(saved(tmp_path, while_model(seed=2), "other.tflite"), tmp_path)
    retrained = ol.check(source, options={"compiled": other}).result
    assert (retrained.verdict, [op.index for op in retrained.culprits]) == ("mismatch", [4])
    assert "operator 4 (FULLY_CONNECTED)" in retrained.plan.defects[0]
    shorter = run_vela(saved(tmp_path, while_model(times=2), "shorter.tflite"), tmp_path)
    assert (
        "other constants for operator 2 (LESS)"
        in ol.check(source, options={"compiled": shorter}).result.answer
    )
    less = run_vela(source, tmp_path, "--ignore-ops", "ADD")
    assert ol.check(source, options={"compiled": less}).result.coverage.compared == (0, 4)


def test_injected_and_packed_plans_run_their_bodies_region_by_region():
    plan = ol.partition(ol.load(while_model()))
    assert ol.compare(ol.pack_io(plan)).verdict == "exact"
    assert [op.index for op in ol.compare(ol.inject(plan, 4, lambda y: y + 5)).culprits] == [4]


def test_a_loop_that_never_runs_is_named():
    result = ol.compare(ol.partition(ol.load(while_model(times=0))))
    assert result.coverage.not_exercised == (4, 5) and "No sample ran subgraph 'body'" in result.answer


def test_a_subgraph_that_calls_itself_is_not_followed():
    model = unpack(while_model())
    model.subgraphs[0].operators[1].builtinOptions.bodySubgraphIndex = 0
    assert [row.subgraph for row in ol.partition(ol.load(pack(model)), ol.Target("none", [])).operators] == [
        None
    ] * 2


def test_a_budget_counts_every_iteration():
    plan = ol.partition(ol.load(while_model(times=9)))
    once = 1000 / plan.cost.npu_ms
    assert not ol.compare(plan, budget=ol.Budget(fps=once / 2)).passed
    assert ol.compare(plan, budget=ol.Budget(fps=once / 9)).passed


def test_advice_leaves_the_counter_and_the_condition_on_the_host():
    advice = ol.advise(ol.partition(ol.load(while_model())))
    assert sorted(index for item in advice for index in item.operators) == [1, 2, 3]
    assert all(item.remedy.startswith("Leave them") for item in advice)


def test_fix_copes_with_the_single_numbers_of_a_condition():
    s = Sketch()
    s.operator(
        "GREATER", [s.input((), "int8", 0.1), s.constant(3, "int8", scale=0.1)], [s.output((), "bool")]
    )
    assert ol.fix(ol.partition(ol.load(s.data))).graph.outputs[0].shape == ()
