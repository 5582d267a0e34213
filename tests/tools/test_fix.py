"""`ol.fix`, judged by LiteRT's reference kernels, TFLite Micro and Vela's own command line."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import formats, ops
from offloadlab.cli import main
from offloadlab.passes.edits import apply
from offloadlab.passes.equivalents import shapes
from offloadlab.reference.overwrites import overwritten_tensors
from offloadlab.tools.remedies import evidence
from offloadlab.workers.process import Process
from tests.backends.ethos_u.test_users_file import failing
from tests.support import awkward_models as models
from tests.support.awkward_models import as_file, conv, image, in_floats, like
from tests.support.needs import corpus
from tests.support.oracles import assert_agrees, litert, litert_outputs, micro_outputs, random_inputs
from tests.support.tflite_files import pack, unpack
from tests.support.vela_command import run_vela
from tests.support.vela_faults import EXAMPLES
from tests.support.views import soup
from tests.tools.test_export import awkward

pytest.importorskip("ethosu")
U55 = "ethos-u55-128"


def saved(graph):
    return formats.TFLITE.write(graph)


def interface(graph):
    return [(value.name, value.type) for value in (*graph.inputs, *graph.outputs)]


def assert_same_outputs(fixed, run=litert_outputs):
    original = fixed.before.graph
    for seed in (11, 12):
        arrays = inputs = random_inputs(original, seed)
        for piece in filter(None, (fixed.head, fixed.graph, fixed.tail)):
            arrays = run(saved(piece), arrays)
        for found, expected in zip(arrays, run(saved(original), inputs), strict=True):
            assert_agrees(found, expected)


def mended(graph, target=U55, **options):
    """The result, once its outputs and interface are found to be the original's."""
    fixed = ol.fix(ol.partition(graph, target), **options)
    assert_same_outputs(fixed)
    assert options.get("interface") or interface(fixed.graph) == interface(graph)
    return fixed


def placement(plan):
    return len(plan.regions), len(plan.host_rows)


def channels_first():
    x = image((1, 4, 24, 32))
    for seed in range(3):
        x = models.channels_first_conv(x, seed=seed)
    return as_file(x)


@pytest.mark.parametrize(("target", "on_host"), [(U55, 0), ("ethos-n78", 1)])
def test_the_bundled_model_goes_to_one_region(target, on_host):
    plan = ol.partition(ol.load(ol.examples.model()), target)
    fixed = ol.fix(plan, ol.examples.dataset(limit=4))
    assert (placement(plan)[0], placement(fixed.plan)) == (2, (1, on_host))
    (change,) = fixed.changes
    assert (change.operators, bool(change.proof)) == ((6,), True)
    assert "regions 2 → 1" in change.gain
    assert "to the bit on 4 samples, on LiteRT's reference kernels" in fixed.evidence
    assert (fixed.head, fixed.tail, fixed.result.samples) == (None, None, 4)
    assert_same_outputs(fixed, micro_outputs)


@pytest.mark.parametrize("target", [U55, "ethos-u85-256", "xnnpack", "ethos-n78"])
def test_channel_shuffles_leave_the_host(target):
    fixed = mended(as_file(models.shuffle_block(models.shuffle_block(conv(image(), 16)), 1)), target)
    assert placement(fixed.plan) == (1, 0)
    assert not {"GATHER", "TRANSPOSE"} & {row.op for row in fixed.plan.operators}
    assert fixed.result.passed
    assert_same_outputs(fixed, micro_outputs)


def test_a_model_from_pytorch_is_compiled_right_with_transposes_only_at_its_ends():
    fixed = mended(channels_first())
    assert fixed.figures["Verdict"] == ("mismatch", "exact")
    labels = [node.label for node in fixed.graph.nodes]
    assert labels == ["TRANSPOSE", *["CONV_2D", "LEAKY_RELU"] * 3, "TRANSPOSE"]
    assert fixed.plan.cost.npu_cycles < fixed.before.cost.npu_cycles / 2


def test_a_model_from_pytorch_whose_stream_cannot_run_on_a_u85_is_mended():
    x = ops.relu(ops.transpose(conv(image((1, 24, 32, 4))), models.TO_FIRST))
    fixed = mended(as_file(models.channels_first_conv(x)), "ethos-u85-256")
    assert fixed.figures["Verdict"] == ("does not run", "exact")


def _raw_bytes():
    x = ops.quantize(ops.cast(ol.input("x", (1, 8, 8, 4), "uint8"), "float32"), scale=1.0, zero_point=-128)
    return conv(x)


def _normalized():
    x = ops.subtract(ops.cast(ol.input("x", (1, 8, 8, 3), "uint8"), "float32"), [123.7, 116.3, 103.5])
    return conv(ops.quantize(ops.divide(x, [58.4, 57.1, 57.4]), scale=0.02, zero_point=-14))


def _mean_of_a_batch():
    return ops.mean(ops.reshape(conv(image()), (2, 4, 8, 8)), (1, 2))


REFUSED = {
    "depthwise stride": lambda: conv(conv(image((1, 16, 16, 4))), 8, 3, groups=8, strides=4),
    "stride with padding": lambda: conv(conv(image((1, 15, 15, 4))), 8, 5, strides=5, dilation=2),
    "wide mean with padding": lambda: ops.avg_pool2d(
        conv(image((1, 12, 12, 4))), 9, strides=4, padding="same"
    ),
    "batch": _mean_of_a_batch,
    "arg max": lambda: ops.arg_max(conv(image()), 1),
    "resize by three": lambda: conv(ops.resize(conv(image()), (24, 24), method="nearest")),
    "cast and quantize": _raw_bytes,
    "mean and deviation": _normalized,
    "float island": lambda: conv(in_floats(conv(image()), lambda y: ops.leaky_relu(y, 0.25))),
    "floats that only move": lambda: conv(in_floats(conv(image()), lambda y: ops.concatenate(y, y, axis=1))),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_form_becomes_one_that_is_taken(name):
    fixed = mended(as_file(REFUSED[name]()))
    assert fixed.before.host_rows
    assert (placement(fixed.plan), fixed.result.verdict) == ((1, 0), "exact")
    assert all(change.proof for change in fixed.changes)


def test_an_island_that_no_integer_operator_equals_is_left_to_a_person():
    plan = ol.partition(as_file(conv(in_floats(conv(image()), ops.sin))), U55)
    fixed = ol.fix(plan)
    assert (fixed.changes, fixed.plan, fixed.graph) == ((), plan, plan.graph)
    assert str(fixed).startswith("No rewrite helps")
    assert "What is left:\n- Float islands" in str(fixed)
    assert [item.fixable for item in ol.advise(plan)] == [()]


def test_a_pattern_that_is_compiled_wrong_is_broken():
    x = conv(image())
    fixed = mended(as_file(ops.reduce_max(ops.slice(x, [0, 2], [1, 4]), 1, keep_dims=True)))
    assert (fixed.figures["Verdict"], placement(fixed.plan)) == (("mismatch", "exact"), (1, 0))


@pytest.mark.parametrize("fault", ["nearest-then-padding", "output-folded-into-window"])
def test_a_model_that_vela_cannot_compile_is_made_one_that_it_can(fault, tmp_path):
    (build,) = EXAMPLES[fault].values()
    fixed = mended(ol.load(build()))
    assert (fixed.figures["Verdict"], placement(fixed.plan)) == (("does not compile", "exact"), (1, 0))
    ol.save(fixed.graph, tmp_path / "fixed.tflite")
    assert [node.label for node in ol.load(run_vela(tmp_path / "fixed.tflite", tmp_path)).nodes] == [
        "ethos-u"
    ]


def test_weights_of_four_bits_are_stored_in_eight():
    fixed = mended(ol.load(failing("int4")))
    assert (fixed.figures["Verdict"], placement(fixed.plan)) == (("does not compile", "exact"), (1, 0))


def test_a_model_that_still_does_not_compile_is_no_success():
    fixed = ol.fix(ol.partition(ol.load(failing("bool input")), U55))
    assert fixed.is_wrong
    assert fixed.summary.endswith("It still does not compile.")


def test_what_hands_the_host_a_wrong_value_joins_it_there():
    fixed = ol.fix(ol.partition(ol.load(EXAMPLES["boolean-to-host"]["greater, host"]()), "ethos-u85-128"))
    assert (fixed.verdicts[0], fixed.is_wrong) == ("mismatch", False)
    assert fixed.plan.targets[0].settings == {"ignore_ops": "GREATER"}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_no_transpose_passes_the_conversion_of_an_input(dtype):
    convert = ops.quantize if dtype == "float32" else ops.requantize
    x = convert(image((1, 4, 24, 32), dtype), scale=0.05, zero_point=-5)
    fixed = mended(as_file(models.channels_first_conv(models.channels_first_conv(x), seed=1)))
    assert [node.input(0).dtype for node in fixed.graph.nodes if node.op == "transpose"] == ["int8", "int8"]
    assert len(fixed.plan.host_rows) == len(fixed.before.host_rows)


def test_a_form_that_is_refused_too_is_not_kept_for_its_reshapes():
    x = conv(image())
    gated = ops.multiply(x, ops.sigmoid(x), **like(x))
    plan = ol.partition(as_file(conv(gated), conv(gated, seed=1)), "ethos-n78")
    assert (placement(plan), ol.fix(plan).changes) == ((3, 1), ())


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_refused_kernel_size_gets_a_border_of_zeros(padding, groups):
    fixed = mended(as_file(conv(conv(image()), 8, 4, groups=groups, padding=padding)), "ethos-n78")
    assert (placement(fixed.before), placement(fixed.plan)) == ((1, 1), (1, 0))


def test_no_axis_is_merged_beyond_what_a_register_holds():
    """Vela does not finish on an ARG_MAX of 1×1×66049×19."""
    graph = ol.graph(ops.arg_max(image((1, 257, 257, 19))))
    assert not list(shapes.on_four_axes(graph, graph.nodes[0]))


def test_a_trial_is_not_waited_for_as_long_as_the_user_s_own_model(monkeypatch):
    waits, exchange = set(), Process.exchange

    def noting(self, request, timeout):
        waits.add(timeout.seconds)
        return exchange(self, request, timeout)

    monkeypatch.setattr(Process, "exchange", noting)
    ol.fix(ol.partition(as_file(ops.arg_max(conv(image(), seed=5), 2)), U55))
    assert waits == {20, 300}


def test_an_operator_that_is_wrong_in_every_form_is_kept_on_the_host():
    plan = ol.inject(ol.partition(ol.load(ol.examples.model()), "xnnpack"), 4, lambda y: y + 9)
    fixed = ol.fix(plan)
    assert (fixed.plan.host, fixed.result.passed) == ((4,), True)
    assert "host=[4]" in fixed.changes[-1].description
    assert not any(4 in item.operators for item in fixed.advice)


@pytest.mark.parametrize("is_built", [False, True])
def test_what_vela_gets_wrong_in_every_form_is_left_to_the_host_by_its_own_option(is_built, tmp_path):
    y = ops.exp(ops.requantize(conv(image()), scale=0.5, zero_point=100), scale=1e-12)
    fixed = mended(ol.graph(y) if is_built else as_file(y))
    assert fixed.figures["Verdict"] == ("mismatch", "exact")
    assert (fixed.plan.host, fixed.plan.targets[0].settings) == ((), {"ignore_ops": "EXP"})
    assert "--ignore-ops EXP" in fixed.changes[-1].description
    assert not fixed.advice
    ol.save(fixed.graph, tmp_path / "fixed.tflite")
    compiled = ol.load(run_vela(tmp_path / "fixed.tflite", tmp_path, "--ignore-ops", "EXP"))
    assert [node.label for node in compiled.nodes] == ["ethos-u", "EXP"]


def test_vela_gives_up_a_small_region_by_its_own_option():
    x = in_floats(ops.mean(conv(image((1, 32, 32, 4)), 16), (1, 2)), ops.sin)
    fixed = mended(as_file(in_floats(ops.relu(x), ops.sin)))
    assert (len(fixed.before.regions), len(fixed.plan.regions)) == (2, 1)
    assert fixed.plan.targets[0].settings == {"ignore_ops": "RELU"}


def test_a_classifier_is_not_post_processing():
    plan = ol.partition(ol.load(ol.examples.model("float32")), ol.Target("npu", ["conv2d", "add"]))
    assert [node.label for node in ol.fix(plan, interface=True).tail.nodes] == ["SOFTMAX"]


def test_a_region_too_small_to_repay_its_call_is_given_up():
    x = ops.sin(ops.mean(conv(image((1, 32, 32, 4), "float32"), 16), (1, 2)))
    target = ol.Target("npu", ["conv2d", "mean", "relu"])
    fixed = mended(as_file(ops.sin(ops.relu(x))), target)
    assert (placement(fixed.before), placement(fixed.plan), fixed.plan.host) == ((2, 2), (1, 3), (3,))


def test_a_pinned_operator_is_left_as_it_is():
    plan = ol.partition(ol.load(ol.examples.model()), U55, host=[6])
    assert ol.fix(plan).changes == ()


def test_a_built_graph_gets_the_layout_that_its_target_wants():
    graph = ol.graph(conv(ops.max_pool2d(conv(conv(image(dtype="float32"))), 2)))
    fixed = ol.fix(ol.partition(graph, "bnns"))
    assert [row.op for row in fixed.plan.host_rows] == ["transpose", "transpose"]
    assert fixed.changes[0].proof is None
    assert fixed.changes[0].evidence.startswith("Not proven")
    inputs = random_inputs(graph)
    assert_agrees(ol.run(fixed.graph, inputs)[0], ol.run(graph, inputs)[0])


def test_the_ends_come_back_as_a_head_and_a_tail():
    x = ops.quantize(ol.input("image", (1, 4, 8, 8)), scale=0.01)
    y = models.channels_first_conv(x)
    graph = as_file(ops.sin(ops.dequantize(y)), conv(ops.transpose(y, models.TO_LAST)))
    fixed = mended(graph, interface=True)
    assert placement(fixed.plan) == (1, 0)
    assert [(x.name, x.type.brief) for x in fixed.graph.inputs] == [("image", "int8[1×8×8×4]")]
    assert "TRANSPOSE" not in {node.label for node in fixed.graph.nodes}
    assert [node.label for node in fixed.head.nodes] == ["QUANTIZE", "TRANSPOSE"]
    assert interface(fixed.tail)[-2:] == interface(graph)[-2:]
    assert ol.advise(fixed.before)[0].automatic == "ol.fix can do this with interface=True."


def test_a_streaming_model_gives_the_same_frames():
    graph = ol.load(corpus("okay_nabu_streaming.tflite"))
    fixed = ol.fix(ol.partition(graph, U55), interface=True)
    assert fixed.changes
    assert (fixed.head, fixed.tail) == (None, None)
    frames = [random_inputs(graph, seed) for seed in range(8)]

    def states(data):
        """After each frame. The wake word's one output hardly moves on noise."""
        interpreter = litert(data, frames[0], keep=True)
        (last,) = (t for t in interpreter.get_tensor_details() if t["name"] == graph.nodes[-3].output.name)
        for (frame,) in frames:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
            interpreter.invoke()
            yield interpreter.get_tensor(last["index"]).tolist()

    expected = list(states(graph.origin.data))
    assert len(set(map(str, expected))) > 2
    assert list(states(saved(fixed.graph))) == expected


def with_a_second_signature(graph):
    model = unpack(saved(graph))
    other = unpack(saved(ol.graph(ops.relu(image((1, 2))))))
    model.operatorCodes += other.operatorCodes
    other.subgraphs[0].operators[0].opcodeIndex = len(model.operatorCodes) - 1
    model.subgraphs[0].tensors[model.subgraphs[0].outputs[0]].name = "result"
    model.subgraphs += other.subgraphs
    model.signatureDefs = [
        schema.SignatureDefT(
            [schema.TensorMapT("in", int(each.inputs[0]))],
            [schema.TensorMapT("out", int(each.outputs[0]))],
            key,
            place,
        )
        for place, (key, each) in enumerate(zip(("main", "other"), model.subgraphs, strict=True))
    ]
    model.metadata = [schema.MetadataT("author", len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(b"someone", np.uint8)))
    return ol.load(pack(model))


@pytest.mark.parametrize(("may_cut", "branches"), [(False, 1), (True, 1), (True, 2)])
def test_signatures_and_metadata_are_kept(may_cut, branches):
    y = models.shuffle_block(conv(image(), 16))
    joined = ops.concatenate([ops.dequantize(conv(y, seed=seed)) for seed in range(branches)] * 2, axis=1)
    graph = with_a_second_signature(as_file(ops.sin(joined)))
    fixed = mended(graph, interface=may_cut)
    assert "GATHER" not in {node.label for node in fixed.graph.nodes}
    # With two outputs in place of one, the file would no longer be the same model's.
    assert (fixed.tail is not None) == (may_cut and branches == 1)
    after = litert(saved(fixed.graph), random_inputs(graph))
    assert after.get_signature_list() == litert(saved(graph), random_inputs(graph)).get_signature_list()
    assert after.get_signature_runner("other")(**{"in": np.int8([[-100, 100]])})["out"].tolist() == [
        [-5, 100]
    ]
    assert [entry.name for entry in unpack(saved(fixed.graph)).metadata] == [b"author"]


def test_an_edit_that_changes_a_result_is_caught_by_its_samples(monkeypatch):
    proper = shapes.rebuilt
    monkeypatch.setattr(
        shapes, "rebuilt", lambda node, inputs, **more: proper(node, [ops.abs(*inputs)], **more)
    )
    graph = as_file(REFUSED["arg max"]())
    assert ol.fix(ol.partition(graph, U55)).changes == ()
    # Should that test ever miss one, the whole model is still held to the original.
    monkeypatch.setattr("offloadlab.tools.remedies.choosing.holds", lambda *_: True)
    fixed = ol.fix(ol.partition(graph, U55))
    assert fixed.changes == ()
    assert fixed.notes[0].startswith("Undone, since the whole model's outputs differed")


def test_no_reshape_is_put_where_litert_would_overwrite_a_tensor():
    x = conv(image())
    shared_sum = ops.add(x, ol.constant(3, "int8", scale=0.1), **like(x))
    product = ops.multiply(shared_sum, ol.constant(np.arange(8) + 20, "int8", scale=0.02), **like(x))
    graph = as_file(ops.add(conv(product), shared_sum, **like(x)))
    edit = next(shapes.flattened(graph, graph.nodes[2]))
    changed, inputs = apply(graph, [edit]), random_inputs(graph)
    assert np.array_equal(*(ol.run(each, inputs)[0] for each in (graph, changed)))
    assert not np.array_equal(*(litert_outputs(saved(each), inputs)[0] for each in (graph, changed)))
    assert (overwritten_tensors(graph), overwritten_tensors(changed)) == (0, 1)
    assert not evidence.holds(graph, edit, ["litert"])


@settings(max_examples=settings().max_examples // 3)
@given(
    st.integers(0, 10**6),
    st.sampled_from([U55, "ethos-u85-256", "ethos-n78", "xnnpack"]),
    st.sampled_from(["int8", "uint8"]),
)
def test_no_output_changes_and_no_plan_gets_worse(seed, target, dtype):
    graph = models.random_model(seed, dtype, depth=2)
    try:
        before = ol.partition(graph, target)
    except ol.TargetError:
        reject()
    fixed = ol.fix(before)
    assert_same_outputs(fixed)
    assert interface(fixed.graph) == interface(graph)
    assert not fixed.is_wrong
    after = fixed.plan
    if not fixed.kept_on_host:
        assert placement(ol.partition(ol.load(saved(fixed.graph)), target)) == placement(after)
        assert placement(after)[::-1] <= placement(before)[::-1]
    if placement(after) == placement(before) and fixed.verdicts[0] == "exact":
        assert (after.cost.npu_cycles or 0) <= (before.cost.npu_cycles or 0)


def test_the_command_carries_paired_state_through_a_sequence(tmp_path, capsys):
    x, memory = image(), ol.input("memory", (1, 8, 8, 8), "int8", scale=0.05, zero_point=-5)
    graph = as_file(ops.add(ops.gather(conv(x), list(range(8))[::-1], axis=3), memory, **like(x)))
    ol.save(graph, model := tmp_path / "model.tflite")
    np.save(
        frames := tmp_path / "frames.npy", np.random.default_rng(0).integers(-99, 99, (5, 8, 8, 4), np.int8)
    )
    flags = ["--state", f"memory={graph.outputs[0].name}", "--inputs", str(frames), "--sequence"]
    assert main(["fix", str(model), "--out", str(tmp_path / "fixed.tflite"), *flags]) == 0
    assert "to the bit on 5 samples" in capsys.readouterr().out
    # Without data, a whole sequence follows the three single samples.
    streaming = ol.load(model, state={"memory": graph.outputs[0].name})
    assert "to the bit on 67 generated samples" in ol.fix(ol.partition(streaming, U55)).evidence


def test_the_view_shows_each_change_and_both_plans():
    fixed = ol.fix(ol.partition(ol.load(ol.examples.model()), "ethos-n78"))
    text = soup(fixed).text
    wanted = ("By proof", "regions 2 → 1", "Before the changes", "After the changes", "no rule for softmax")
    assert [words for words in wanted if words not in text] == []


def test_what_is_not_a_plan_is_an_error():
    with pytest.raises(ol.InputError, match="takes a plan"):
        ol.fix(ol.load(ol.examples.model()))


def test_the_command_writes_files_that_vela_and_litert_take(tmp_path, capsys):
    model, out = tmp_path / "model.tflite", tmp_path / "fixed.tflite"
    ol.save(as_file(ops.dequantize(models.shuffle_block(conv(image(), 16)))), model)
    assert main(["fix", str(model), "--out", str(out), "--interface"]) == 0
    assert "regions 3 → 1" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "fixed.tail.tflite",
        "fixed.tflite",
        "model.tflite",
    ]
    compiled, inputs = ol.load(run_vela(out, tmp_path / "vela")), random_inputs(ol.load(model))
    assert [node.label for node in compiled.nodes] == ["ethos-u"]
    found = litert_outputs((tmp_path / "fixed.tail.tflite").read_bytes(), ol.run(compiled, inputs))
    assert np.array_equal(found[0], litert_outputs(model.read_bytes(), inputs)[0])


@pytest.mark.parametrize(
    ("name", "words"), [("model.tflite", "would overwrite"), ("new.onnx", "must end in .tflite")]
)
def test_the_command_refuses_a_bad_destination_before_any_work(name, words, tmp_path, capsys):
    ol.save(as_file(conv(image())), tmp_path / "model.tflite")
    assert main(["fix", str(tmp_path / "model.tflite"), "--out", str(tmp_path / name)]) == 2
    assert words in capsys.readouterr().err


def test_the_command_fails_if_the_model_will_not_start_on_the_board(tmp_path, capsys):
    (model := tmp_path / "model.tflite").write_bytes(awkward("POW"))
    assert main(["fix", str(model), "--out", str(tmp_path / "fixed.tflite")]) == 1
    assert "But TFLite Micro cannot run the model" in capsys.readouterr().out.splitlines()[0]
    assert (tmp_path / "fixed.tflite").exists()
    assert "Micro cannot run operator 2 (POW" in ol.sweep(model, U55)["reason"].item()
