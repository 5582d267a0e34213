"""Placement, reasons, options and cost of the Ethos-U targets, against the real Vela."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.backends.ethos_u.reasons import violations
from offloadlab.backends.ethos_u.vela import worker
from offloadlab.tools.conformance import models
from offloadlab.tools.conformance.models import SAME, VALID
from tests.support.needs import corpus
from tests.support.vela_command import run_vela, summary_in

TARGET = "ethos-u55-128"


def plan_of(build, shape, dtype="int8", target=TARGET, **how):
    net = models.Net(dtype=dtype)
    return ol.partition(ol.load(net.finish(build(net, net.input(shape)))), target, **how)


def rules(row):
    return [reason.rule for reason in row.reasons]


def wide_pool(padding):
    return lambda net, x: models.pool(net, x, "MAX_POOL_2D", (5, 5), (4, 4), padding)


def three_layers(net, x):
    return models.conv(net, models.pool(net, models.conv(net, x, (3, 3)), "MAX_POOL_2D"), (1, 1))


def test_a_wide_stride_is_refused_only_with_padding():
    (same,) = plan_of(wide_pool(SAME), (1, 16, 16, 8)).operators
    assert (same.placement, rules(same)) == ("host", ["stride"])
    assert all(word in str(same.reasons[0]) for word in ("stride=4×4", "SAME", "VALID", "Vela"))
    assert plan_of(wide_pool(VALID), (1, 16, 16, 8)).operators[0].placement == "accelerator"


def test_a_float_operator_lists_its_stride_as_well_as_its_dtype():
    (row,) = plan_of(wide_pool(SAME), (1, 16, 16, 8), "float32").operators
    assert rules(row) == ["float model", "dtype", "stride"]


@pytest.mark.parametrize("name", ["resnet8_float32", "blazeface_float16"])
def test_a_float_model_is_told_so_first(name):
    plan = ol.partition(ol.load(corpus(f"{name}.tflite")), TARGET)
    assert not plan.regions
    assert "ol.quantize" in plan.notes[0]
    assert {rules(row)[0] for row in plan.operators if row.placement == "host"} == {"float model"}


def test_a_float_operator_in_a_quantized_model_is_not_sent_to_quantize():
    plan = plan_of(lambda net, x: models.on_host(net, models.conv(net, x)), (1, 8, 8, 3))
    assert [rules(row) for row in plan.operators] == [[], ["operator", "dtype"], ["dtype"], ["dtype"]]


sizes = st.tuples(st.integers(1, 12), st.integers(1, 12))
strides = st.tuples(st.integers(1, 6), st.integers(1, 6))


def assert_rules_agree_with_vela(plan):
    """A rule of ours fires only on what Vela refuses, and nothing is refused without a reason."""
    for row in plan.operators:
        assert row.placement == "host" or not list(violations(row.node, plan.targets[0].name))
        assert (row.placement == "host") == bool(row.reasons)
        assert "no reason" not in rules(row)


@settings(max_examples=settings().max_examples * 5)
@given(
    st.sampled_from(["MAX_POOL_2D", "AVERAGE_POOL_2D", "conv", "depthwise"]),
    st.tuples(st.integers(1, 2), st.integers(1, 20), st.integers(1, 20), st.integers(1, 3)),
    sizes,
    strides,
    st.sampled_from([(1, 1), (1, 1), (2, 1), (2, 2)]),
    st.sampled_from(["int8", "uint8", "int16"]),
    st.integers(0, 9),
)
def test_rules_on_windows_never_contradict_vela(kind, shape, kernel, stride, dilation, dtype, seed):
    net = models.Net(seed, dtype)
    if kind.isupper():
        y = models.pool(net, net.input(shape), kind, kernel, stride)
    else:
        y = models.conv(net, net.input(shape), kernel, stride, None, dilation, kind == "depthwise")
    assert_rules_agree_with_vela(ol.partition(ol.load(net.finish(y)), TARGET))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize(
    "layer",
    [
        models.pool,
        models.reshape,
        models.transpose,
        models.pad,
        models.strided_slice,
        models.concatenate,
        models.tile,
    ],
)
def test_rules_on_dtypes_never_contradict_vela(layer, dtype):
    assert_rules_agree_with_vela(plan_of(layer, (1, 4, 5, 6), dtype))


def reverse_axes(net, x):
    return net.op("TRANSPOSE", [x, net.integers(range(len(x.shape))[::-1])], net.like(x), "Transpose")


@pytest.mark.parametrize(
    ("build", "shape", "dtype", "expected"),
    [
        (lambda net, x: models.reduction(net, x, "MEAN", [1, 2]), (2, 6, 6, 4), "int8", ["batch"]),
        (
            lambda net, x: models.reduction(net, x, "MEAN", [1, 2]),
            (2, 6, 6, 4),
            "float32",
            ["float model", "dtype", "batch"],
        ),
        (
            lambda net, x: models.pool(net, x, "AVERAGE_POOL_2D", (9, 9), (4, 4), SAME),
            (1, 16, 16, 2),
            "int8",
            ["kernel", "stride"],
        ),
        (
            lambda net, x: models.pool(net, x, "MAX_POOL_2D", (260, 1), (1, 1), VALID),
            (1, 270, 2, 2),
            "int8",
            ["kernel"],
        ),
        (
            lambda net, x: models.depthwise(net, x, kernel=(4, 4), strides=(4, 4)),
            (1, 16, 16, 2),
            "int8",
            ["stride"],
        ),
        (reverse_axes, (2,) * 9, "int8", ["rank"]),
        (reverse_axes, (2,) * 5, "int32", ["rank"]),
    ],
)
def test_each_rule_fires_where_vela_refuses(build, shape, dtype, expected):
    (row,) = plan_of(build, shape, dtype).operators
    assert (row.placement, sorted(rules(row))) == ("host", sorted(expected))
    assert any("Vela" in str(reason) for reason in row.reasons)


def test_odd_and_equal_tensor_names_do_not_disturb_anything():
    def build(net, x):
        y = models.conv(net, wide_pool(SAME)(net, models.conv(net, x, (1, 1), (1, 1))))
        y = models.resize(net, y, factor=3)
        names = ['a,"b\n', "]]>", "<b>x</b>&", "same", "same", "", "t1", "имя'"]
        for position, tensor in enumerate(net.graph.tensors):
            tensor.name = names[position % len(names)]
        return y

    plan = plan_of(build, (1, 16, 16, 3))
    assert [row.region for row in plan.operators] == [0, None, 1, None]
    assert rules(plan.operators[1]) == ["stride"]
    assert "scale-factor=3" in str(plan.operators[3].reasons[0])
    assert ol.compare(plan).verdict == "exact"
    assert sorted(plan.cost.cycles) == [0, 2]


@pytest.mark.parametrize(
    ("name", "accelerator", "options"),
    [
        ("movenet_lightning_int8", TARGET, {}),
        ("vww_int8", "ethos-u55-64", {"optimise": "Size", "memory_mode": "Sram_Only"}),
        (
            "resnet8_int8",
            "ethos-u65-256",
            {
                "system_config": "Ethos_U65_Embedded",
                "memory_mode": "Shared_Sram",
                "arena_cache_size": "40000",
            },
        ),
    ],
)
def test_totals_are_those_of_the_vela_command(name, accelerator, options, tmp_path):
    model = corpus(f"{name}.tflite")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    run_vela(model, tmp_path, *flags, accelerator=accelerator)
    vela_says = {
        key: float(value)
        for key, value in summary_in(tmp_path).items()
        if key.startswith("cycles") or key.endswith("used")
    }
    plan = ol.partition(ol.load(model), ol.target(accelerator, **options))
    assert plan.cost.npu_cycles == sum(plan.cost.cycles.values()) == vela_says["cycles_total"]
    assert plan.cost.sram_bytes == 1024 * vela_says["sram_memory_used"]
    flash = vela_says["on_chip_flash_memory_used"] + vela_says["off_chip_flash_memory_used"]
    assert plan.cost.flash_bytes == 1024 * flash
    assert set(plan.cost.cycles) == {row.index for row in plan.operators if row.placement == "accelerator"}


def test_weights_in_dram_are_not_reported_as_no_flash():
    plan = plan_of(three_layers, (1, 8, 8, 3), target="ethos-u65-256")
    assert plan.cost.flash_bytes is None
    assert "bytes of DRAM" in plan.notes[0]


def test_a_user_s_ini_file_is_used(tmp_path):
    slow = "[System_Config.Slow]\ninherit=System_Config.Ethos_U55_High_End_Embedded\nSram_clock_scale=0.05\n"
    (tmp_path / "board.ini").write_text(f"{worker.default_config()}\n{slow}")
    target = ol.target(TARGET, config=tmp_path / "board.ini", system_config="Slow", memory_mode="Shared_Sram")
    assert target.settings == {"config": "board.ini", "system_config": "Slow", "memory_mode": "Shared_Sram"}
    slower, usual = (
        plan_of(three_layers, (1, 16, 16, 8), target=t).cost.npu_cycles for t in (target, TARGET)
    )
    assert slower > 2 * usual
    with pytest.raises(ol.Error, match=r"system_config is needed with a config file.*Slow"):
        ol.target(TARGET, config=tmp_path / "board.ini")


BOARD = """[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
OffChipFlash_clock_scale=0.125
[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
[Memory_Mode.Mine]
inherit=Memory_Mode.Base
arena_cache_size=100000
"""


def board_target(folder, text=BOARD, encoding="utf-8"):
    (folder / "board.ini").write_bytes(text.encode(encoding))
    return ol.target(TARGET, config=folder / "board.ini", system_config="Board", memory_mode="Mine")


def test_an_ini_file_from_a_windows_editor_is_read(tmp_path):
    targets = [board_target(tmp_path), board_target(tmp_path, BOARD.replace("\n", "\r\n"), "utf-8-sig")]
    clean, windows = (plan_of(three_layers, (1, 8, 8, 3), target=target).cost for target in targets)
    assert clean == windows and clean.npu_cycles
    with pytest.raises(ol.Error, match=r"board\.ini.*save it as UTF-8"):
        board_target(tmp_path, encoding="utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("400e6", "400MHz", r"core_clock in \[System_Config.Board\] must be a positive number, not '400MHz'"),
        ("scale=1.0", "scale=0", "Sram_clock_scale .* positive"),
        ("length=32", "length=32 ; bytes", "Sram_burst_length .* comment needs a line of its own"),
        ("=OffChipFlash", "=Flash", "axi1_port .* OnChipFlash or OffChipFlash"),
        ("axi1_port=OffChipFlash", "", "has no axi1_port"),
        ("OffChipFlash_clock_scale=0.125", "", "no key for it, such as OffChipFlash_clock_scale"),
        ("=100000", "=100kB", r"arena_cache_size in \[Memory_Mode.Mine\] must be a whole number"),
        ("=Axi1", "=Axi2", r"const_mem_area in \[Memory_Mode.Base\] must be Axi0 or Axi1"),
        ("arena_mem_area=Axi0", "arena_mem_area=Axi1", "arena_mem_area is Axi1, which leads to OffChipFlash"),
        ("=Memory_Mode.Base", "=Base", "inherit .* no section"),
        ("=Memory_Mode.Base", "=Memory_Mode.Mine", "inherit .* circle"),
        ("axi0_port=Sram", "core_clock=1", "'core_clock' .* already exists"),
    ],
)
def test_a_bad_value_in_an_ini_file_is_named_with_its_key(old, new, message, tmp_path):
    with pytest.raises(ol.Error, match=rf"board\.ini.*{message}"):
        board_target(tmp_path, BOARD.replace(old, new))


def test_an_ini_file_that_only_vela_cannot_read_is_named_and_no_operator_is_blamed(tmp_path):
    target = board_target(tmp_path, BOARD.replace("axi0", "# Ports\naxi0"))
    with pytest.raises(ol.Error, match=r"No operator is the cause\. Check .*board\.ini.*semicolon"):
        plan_of(three_layers, (1, 8, 8, 3), target=target)


def test_every_section_of_vela_s_own_ini_file_is_accepted(tmp_path):
    (tmp_path / "copy.ini").write_text(text := worker.default_config())
    for system in re.findall(r"\[System_Config\.(\w+)", text):
        target = ol.target(
            TARGET, config=tmp_path / "copy.ini", system_config=system, memory_mode="Sram_Only"
        )
        assert target.settings["system_config"] == system


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimise": "fast"}, "Performance or Size"),
        ({"memory_mode": "Big"}, "cannot be 'Big'.*Shared_Sram"),
        ({"arena_cache_size": "-1"}, "whole number"),
        ({"config": "absent.ini"}, "Cannot read absent.ini"),
        ({"config": 3}, "path of a file"),
        ({"compiled": "absent.tflite"}, "no file absent.tflite"),
        ({"ignore_ops": "MEAN, MAXPOOL_2D"}, "'MAXPOOL_2D' is not one. Did you mean MAX_POOL_2D"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ol.Error, match=message):
        plan_of(three_layers, (1, 8, 8, 3), target=ol.target(TARGET, **options))


@pytest.mark.parametrize("names", ["MAX_POOL_2D", "MEAN, max_pool_2d, ", ["PAD", " MAX_POOL_2D"]])
def test_ignore_ops_leaves_operators_on_the_host(names):
    plan = plan_of(three_layers, (1, 8, 8, 3), target=ol.target(TARGET, ignore_ops=names))
    assert [rules(row) for row in plan.operators] == [[], ["ignored"], []]


def test_pinned_cut_packed_and_forced_regions_are_compiled_on_their_own():
    pinned = plan_of(three_layers, (1, 8, 8, 3), host=[1])
    assert [row.region for row in pinned.operators] == [0, None, 1]
    assert sorted(pinned.cost.cycles) == [0, 2]
    assert pinned.cost.npu_cycles == sum(pinned.cost.cycles.values())
    (listing,) = pinned.targets[0].engine.disassemble(pinned.regions[1])
    assert {line.operator for line in listing.lines} == {"operator 2 (CONV_2D)"}
    whole = ol.partition(pinned.graph, TARGET)
    for plan in (pinned, ol.pack_io(whole), ol.partition(whole.graph, TARGET, force=True)):
        assert ol.compare(plan).verdict == "exact"
    wrong = ol.compare(ol.inject(whole, 1, lambda y: y + 5))
    assert [row.row.index for row in wrong.operators if row.local.largest] == [1]


def test_forcing_what_vela_refuses_raises_with_the_reason():
    with pytest.raises(ol.Error, match="stride=4×4"):
        ol.compare(plan_of(wide_pool(SAME), (1, 16, 16, 8), force=True))


def test_a_sixteen_bit_tanh_runs_on_the_built_in_curve():
    def build(net, x):
        return models.unary(net, models.conv(net, x), "TANH")

    result = ol.compare(plan_of(build, (1, 4, 4, 3), "int16"))
    assert result.verdict == "exact" and result.coverage.compared == (0, 1)


def test_a_built_graph_with_a_spelled_out_convolution():
    x = ol.input("x", (1, 9, 9, 5), "int8", scale=0.5, zero_point=3)
    numbers = np.random.default_rng(0)
    w = ol.constant(numbers.integers(-127, 128, (7, 3, 3, 5), np.int8), scale=0.25)
    y = ops.bias_add(ops.conv2d(x, w, padding="same"), ol.constant(np.arange(7, dtype=np.int32), scale=0.125))
    y = ops.max_pool2d(ops.requantize(y, scale=90.0, zero_point=-7, dtype="int8"), size=(2, 2))
    result = ol.compare(ol.partition(ol.graph(y), TARGET))
    assert (result.verdict, [row.region for row in result.plan.operators]) == ("exact", [0] * 4)


def test_outputs_may_repeat_or_be_inputs_or_constants_and_inputs_may_go_unread():
    x, unread = (ol.input(name, (1, 4), "int8", scale=0.5) for name in ("x", "unread"))
    a = ops.add(x, x, scale=0.5)
    constant = ol.constant(np.arange(3, dtype=np.int8), scale=1.0)
    graph = ol.graph(a, ops.add(a, x, scale=0.5), a, constant, x, inputs=[unread, x])
    plan = ol.partition(graph, TARGET)
    inputs = [np.zeros((1, 4), np.int8), np.array([[1, 2, 3, 4]], np.int8)]
    found = [output.ravel().tolist() for output in ol.run(plan, inputs)]
    assert found == [[2, 4, 6, 8], [3, 6, 9, 12], [2, 4, 6, 8], [0, 1, 2], [1, 2, 3, 4]]
    assert ol.compare(plan).verdict == "exact"


def test_a_branch_that_stays_on_the_host_leaves_nothing_unchecked():
    net = models.Net()
    y = models.conv(net, net.input((1, 4, 4, 3)), (1, 1), (1, 1))
    real = net.op("DEQUANTIZE", [y], net.tensor(y.shape, dtype="float32"))
    condition = net.tensor([1], 0, dtype="bool", data=[True])
    chosen = net.op("IF", [condition, real], net.like(real), "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    for name in ("NEG", "ABS"):
        net.sketch.start_subgraph()
        net.sketch.operator(name, [net.sketch.input(y.shape)], [net.sketch.output(y.shape)])
    plan = ol.partition(ol.load(net.finish(chosen)), TARGET)
    assert [row.region for row in plan.operators] == [0, None, None, None, None]
    result = ol.compare(plan)
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == ("exact", (0,), ())


def test_an_operator_that_nothing_runs_still_has_its_place():
    plan = plan_of(lambda net, x: models.conv(net, net.op("MyOp", [x], net.like(x))), (1, 8, 8, 3))
    assert [(row.region, rules(row)) for row in plan.operators] == [(None, ["operator"]), (0, [])]
    assert ol.compare(plan).verdict == "unchecked"


def test_graphs_that_tflite_cannot_hold_say_what_to_do():
    with pytest.raises(ol.Error, match="`offloadlab convert`"):
        ol.partition(ol.load(corpus("mnist.onnx")), TARGET)
    x = ol.input("x", (1, 3, 8, 8), "int8", scale=0.5)
    with pytest.raises(ol.Error, match="only TFLite"):
        ol.partition(ol.graph(ops.max_pool2d(x, size=(2, 2), layout="NCHW")), TARGET)
