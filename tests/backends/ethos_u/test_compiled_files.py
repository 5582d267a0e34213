"""Files written by the vela command: run as they are, and checked against their source."""

import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.supplied.constants import uses
from offloadlab.backends.ethos_u.target import accelerator_of
from offloadlab.cli import main
from offloadlab.formats.tflite.needs import MEMORY_PLAN
from offloadlab.tools.conformance import models
from tests.support.needs import corpus
from tests.support.oracles import micro_outputs, random_inputs
from tests.support.vela_command import first_stream, run_vela, with_changed_command, with_flipped_constant


@pytest.fixture(scope="module")
def kws():
    return corpus("kws_int8.tflite")


@pytest.fixture(scope="module")
def kws_vela(kws, tmp_path_factory):
    return run_vela(kws, tmp_path_factory.mktemp("vela"))


def plan_for(source, file, **options):
    return ol.partition(ol.load(source), ol.target(accelerator_of(ol.load(file)), compiled=file, **options))


def saved(folder, data, name="model.tflite"):
    (folder / name).write_bytes(data)
    return folder / name


def test_a_compiled_model_runs(kws, kws_vela):
    model = ol.load(kws_vela)
    assert compiled.is_compiled(model)
    first, second = (random_inputs(model, seed) for seed in (1, 2))
    results = [ol.run(model, inputs)[0] for inputs in (first, second, first)]
    for found, inputs in zip(results, (first, second, first), strict=True):
        np.testing.assert_array_equal(found, micro_outputs(kws.read_bytes(), inputs)[0])


def test_a_compiled_model_runs_with_its_host_operators_and_is_checked_whole(tmp_path):
    source = corpus("movenet_lightning_int8.tflite")
    file = run_vela(source, tmp_path)
    face = np.load(corpus("samples/movenet_lightning_int8/face.input.npy"))
    result = ol.compare(plan_for(source, file), face)
    assert (result.verdict, len(result.plan.regions)) == ("exact", 13)
    np.testing.assert_array_equal(ol.run(ol.load(file), face)[0], result.example.expected[0])


def test_a_compiled_model_without_its_source_is_placed_and_unchecked(kws_vela):
    result = ol.check(kws_vela).result
    assert (result.verdict, len(result.plan.regions)) == ("unchecked", 1)
    assert "already compiled" in result.answer and "--compiled" in result.answer
    with pytest.raises(ol.Error, match="already compiled this model for ethos-u55-128"):
        ol.partition(ol.load(kws_vela), "ethos-u55-64")


@pytest.mark.parametrize(
    ("accelerator", "arguments"),
    [
        ("ethos-u55-256", ["--optimise=Size"]),
        ("ethos-u65-512", ["--memory-mode=Shared_Sram"]),
        ("ethos-u55-32", ["--cop-format=COP2"]),
    ],
)
def test_common_options_are_recognised_so_that_each_operator_is_measured(
    kws, tmp_path, accelerator, arguments
):
    result = ol.compare(plan_for(kws, run_vela(kws, tmp_path, *arguments, accelerator=accelerator)))
    assert result.verdict == "exact"
    assert all(len(row.probe.nodes) == 1 and row.cycles is not None for row in result.operators)


def test_a_file_from_other_options_is_checked_between_its_operators(kws, tmp_path):
    file = run_vela(kws, tmp_path, "--ignore-ops=AVERAGE_POOL_2D")
    plan = plan_for(kws, file)
    assert [(row.index, row.reasons[0].rule) for row in plan.operators if row.reasons] == [
        (9, "compiled file")
    ]
    assert (len(plan.regions), plan.cost.npu_cycles) == (2, None)
    assert "share one error" in plan.notes[0]
    assert ol.compare(plan).verdict == "exact"
    assert plan_for(kws, file, ignore_ops="AVERAGE_POOL_2D").cost.npu_cycles > 0


def test_a_file_from_the_legacy_core_is_exact(tmp_path):
    net = models.Net()
    y = models.softmax(net, models.on_host(net, models.conv(net, net.input((1, 6, 6, 3)))))
    source = saved(tmp_path, net.finish(y))
    assert (
        ol.compare(plan_for(source, run_vela(source, tmp_path, "--debug-force-legacy-core"))).verdict
        == "exact"
    )


@pytest.mark.parametrize("arguments", [[], ["--ignore-ops=MAX_POOL_2D"]])
def test_tensors_may_all_have_one_name(tmp_path, arguments):
    net = models.Net()
    x = models.on_host(net, models.conv(net, net.input((1, 6, 6, 3))))
    y = models.conv(net, models.pool(net, x, "MAX_POOL_2D"))
    for tensor in net.graph.tensors:
        tensor.name = "x"
    source = saved(tmp_path, net.finish(y))
    plan = plan_for(source, run_vela(source, tmp_path, *arguments))
    assert [row.index for row in plan.operators if row.placement == "host"] == [1, 2, 3, 4][
        : 3 + len(arguments)
    ]
    assert ol.compare(plan).verdict == "exact"


def test_a_corrupted_register_is_a_mismatch_at_its_operator(kws, kws_vela, tmp_path):
    damaged = with_changed_command(kws_vela.read_bytes(), "IFM_ZERO_POINT", lambda word: word + (9 << 16))
    result = ol.compare(plan_for(kws, saved(tmp_path, damaged)))
    assert result.verdict == "mismatch"
    assert [row.row.index for row in result.operators if row.local.largest] == [0]
    assert "differs in 1 command (IFM_ZERO_POINT at 0x" in result.plan.notes[0]


def first_convolution(path):
    return next(use for use in uses(first_stream(path.read_bytes())) if use.weights)


def test_a_fresh_file_is_said_to_be_byte_identical(kws, kws_vela):
    assert "It is byte-identical to what `vela" in ol.compare(plan_for(kws, kws_vela)).answer


def test_a_corrupted_bias_is_a_mismatch_at_its_operator(kws, kws_vela, tmp_path, capsys):
    address = first_convolution(kws_vela).scales[0].start + 2
    file = saved(tmp_path, with_flipped_constant(kws_vela.read_bytes(), address))
    assert main(["check", str(kws), "--compiled", str(file)]) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert "(mismatch)" in text
    assert "Operator 0 (CONV_2D) adds error beyond tolerance" in text
    assert f"differ in 1 byte, first at constants+{address:#x}, read by operator 0 (CONV_2D)" in text


def test_a_corrupted_constant_fails_even_if_the_numbers_hide_it(kws, kws_vela, tmp_path):
    lowest_byte_of_a_multiplier = first_convolution(kws_vela).scales[0].start + 5
    file = saved(tmp_path, with_flipped_constant(kws_vela.read_bytes(), lowest_byte_of_a_multiplier, mask=1))
    result = ol.compare(plan_for(kws, file), atol=255)
    assert (result.verdict, result.culprits, result.outputs[0].error) == ("mismatch", (), 0)
    assert "read by operator 0 (CONV_2D)" in result.answer
    assert "On these inputs" in result.answer


def test_weights_that_no_longer_decode_are_a_mismatch(kws, kws_vela, tmp_path):
    data = kws_vela.read_bytes()
    weights = compiled.constants(first_stream(data))[first_convolution(kws_vela).weights[0]].tobytes()
    result = ol.compare(plan_for(kws, saved(tmp_path, data.replace(weights, bytes(len(weights))))))
    assert (result.verdict, result.samples) == ("mismatch", 0)
    assert "read by operator 0 (CONV_2D)" in result.answer
    assert "does not run. CONV at offset" in result.answer


def test_weights_are_compared_even_if_the_schedule_is_another(tmp_path):
    source = corpus("resnet8_int8.tflite")
    data, weights = source.read_bytes(), ol.load(source).by_index[9].input(1).data
    nudged = weights.copy()
    nudged.flat[0] ^= 1
    earlier = saved(tmp_path, data.replace(weights.tobytes(), nudged.tobytes()))
    plans = [
        plan_for(source, run_vela(model, tmp_path, "--optimise=Size"), optimise="Performance")
        for model in (source, earlier)
    ]
    assert all("has other operations" in plan.notes[0] for plan in plans)
    assert [ol.compare(plan).verdict for plan in plans] == ["exact", "mismatch"]
    assert "other weights or biases for operator 9 (CONV_2D)." in plans[1].defects[0]


@pytest.mark.parametrize("command", ["BLOCKDEP", "IFM_IB_END", "AB_START", "OFM_BLK_WIDTH_M1", "DMA_WAIT"])
def test_commands_that_only_a_board_heeds_are_stated(kws, kws_vela, tmp_path, command):
    damaged = with_changed_command(kws_vela.read_bytes(), command, lambda word: word ^ 1 << 16)
    answer = ol.compare(plan_for(kws, saved(tmp_path, damaged), optimise="Performance")).answer
    assert "not byte-identical" in answer
    assert f"it differs in 1 command ({command} at 0x" in answer


def test_another_memory_plan_is_stated(kws, kws_vela, tmp_path):
    plan = ol.load(kws_vela).origin.encoding.metadata[MEMORY_PLAN]
    file = saved(tmp_path, kws_vela.read_bytes().replace(plan, b"\x01" + plan[1:]))
    assert "it differs in the memory plan." in ol.compare(plan_for(kws, file)).answer


def test_another_input_scale_is_a_mismatch(kws, kws_vela, tmp_path):
    scale = np.float32(ol.load(kws).inputs[0].quant.scale)
    file = saved(tmp_path, kws_vela.read_bytes().replace(scale.tobytes(), (2 * scale).tobytes()))
    result = ol.compare(plan_for(kws, file))
    assert (result.verdict, result.culprits) == ("mismatch", ())
    assert "its input 0 is int8" in result.answer


def test_a_corrupted_host_operator_is_a_mismatch(tmp_path):
    net = models.Net()
    x = models.conv(net, net.input((1, 6, 6, 3)))
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, dtype="float32"))
    offset = net.tensor([1], dtype="float32", data=[1.2345])
    source = saved(tmp_path, net.finish(net.op("ADD", [real, offset], net.like(real), "Add")))
    good = run_vela(source, tmp_path).read_bytes()
    file = saved(tmp_path, good.replace(np.float32(1.2345).tobytes(), np.float32(2).tobytes()), "bad.tflite")
    result = ol.compare(plan_for(source, file))
    assert result.verdict == "mismatch"
    assert "other constants for operator 2 (ADD), on the host" in result.answer


def test_another_model_s_file_is_refused(kws_vela):
    with pytest.raises(ol.Error, match="not compiled from this model: its input 0 is int8"):
        plan_for(corpus("vww_int8.tflite"), kws_vela)


@pytest.mark.parametrize("arguments", [[], ["--debug-force-legacy-core"]])
def test_a_file_compiled_from_other_weights_fails(tmp_path, arguments):
    sources = []
    for weights in (1, 2):
        net = models.Net()
        net.numbers = np.random.default_rng(weights)
        y = models.conv(net, models.conv(net, net.input((1, 6, 6, 8)), (3, 3)), (3, 3))
        sources.append(saved(tmp_path, net.finish(y), f"{weights}.tflite"))
    file = run_vela(sources[1], tmp_path, *arguments)
    result = ol.compare(plan_for(sources[0], file))
    assert (result.verdict, [row.index for row in result.culprits]) == ("mismatch", [0, 1])


def test_a_file_from_an_earlier_training_run_names_the_layer_that_changed(kws, tmp_path):
    data, weights = kws.read_bytes(), ol.load(kws).by_index[4].input(1).data
    earlier = saved(tmp_path, data.replace(weights.tobytes(), (weights // 16 * 16).clip(-127).tobytes()))
    result = ol.compare(plan_for(kws, run_vela(earlier, tmp_path)))
    assert (result.verdict, [row.index for row in result.culprits]) == ("mismatch", [4])
    assert "other weights or biases for operator 4 (CONV_2D)." in result.answer


def test_files_that_cannot_be_checked_say_why(kws, kws_vela, tmp_path):
    with pytest.raises(ol.Error, match="compiled for ethos-u55-128, so an ethos-u55-64 would refuse it"):
        ol.target("ethos-u55-64", compiled=kws_vela)
    with pytest.raises(ol.Error, match="no ethos-u operator"):
        ol.target("ethos-u55-128", compiled=kws)
    with pytest.raises(ol.Error, match="only whole"):
        ol.compare(ol.partition(ol.load(kws), ol.target("ethos-u55-128", compiled=kws_vela), host=[3]))
    unplanned = ol.load(kws_vela.read_bytes().replace(b"OfflineMemoryAllocation", b"OfflineMemoryAllocatioN"))
    with pytest.raises(ol.Error, match="memory plan"):
        ol.run(unplanned, random_inputs(unplanned))


def test_separate_regions_for_inputs_and_outputs_are_named(kws, tmp_path):
    model = ol.load(run_vela(kws, tmp_path, "--cop-format=COP2", "--separate-io-regions"))
    with pytest.raises(ol.Error, match="separate-io"):
        ol.run(model, random_inputs(model))


def test_the_check_command_takes_the_target_from_the_file(kws, tmp_path):
    file = run_vela(kws, tmp_path, accelerator="ethos-u65-256")
    assert main(["check", str(kws), "--compiled", str(file), "--json", str(tmp_path / "r.json")]) == 0
    record = json.loads((tmp_path / "r.json").read_text())
    assert (record["verdict"], record["regions"][0]["target"]) == ("exact", "ethos-u65-256")
