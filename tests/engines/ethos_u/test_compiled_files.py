"""Files written by the vela command: run as they are, and checked against their source."""

import json

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.cli import main
from offloadlab.engines.ethos_u import compiled
from offloadlab.targets.ethos_u import accelerator_of
from tests.support import vela_models as models
from tests.support.needs import corpus
from tests.support.oracles import micro_outputs, random_inputs
from tests.support.vela_command import run_vela, with_changed_command, with_flipped_constant


@pytest.fixture(scope="module")
def kws():
    return corpus("kws_int8.tflite")


@pytest.fixture(scope="module")
def kws_vela(kws, tmp_path_factory):
    return run_vela(kws, tmp_path_factory.mktemp("vela"))


def plan_for(source, file, **options):
    return ol.partition(ol.load(source), ol.target(accelerator_of(file), compiled=file, **options))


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


def test_partitioning_a_compiled_model_says_what_to_do(kws_vela):
    with pytest.raises(ol.Error, match=r"already compiled.*--compiled"):
        ol.partition(ol.load(kws_vela), "ethos-u55-128")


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


def test_one_corrupted_constant_is_found_whatever_the_input(kws, kws_vela, tmp_path):
    file = saved(tmp_path, with_flipped_constant(kws_vela.read_bytes(), 0x1234, mask=1))
    with pytest.raises(ol.Error, match=r"differ in 1 byte, first at constants\+0x1234"):
        plan_for(kws, file)


def test_a_corrupted_host_operator_is_a_mismatch(tmp_path):
    net = models.Net()
    x = models.conv(net, net.input((1, 6, 6, 3)))
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, dtype="float32"))
    offset = net.tensor([1], dtype="float32", data=[1.2345])
    source = saved(tmp_path, net.finish(net.op("ADD", [real, offset], net.like(real), "Add")))
    good = run_vela(source, tmp_path).read_bytes()
    file = saved(tmp_path, good.replace(np.float32(1.2345).tobytes(), np.float32(2).tobytes()), "bad.tflite")
    assert ol.compare(plan_for(source, file)).verdict == "mismatch"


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
    if arguments:
        assert ol.compare(plan_for(sources[0], file)).verdict == "mismatch"
    else:
        with pytest.raises(ol.Error, match="other weights"):
            plan_for(sources[0], file)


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


@pytest.mark.parametrize(
    ("accelerator", "arguments", "message"),
    [
        ("ethos-u85-256", [], "Ethos-U85"),
        ("ethos-u55-128", ["--cop-format=COP2", "--separate-io-regions"], "separate-io"),
    ],
)
def test_streams_that_are_not_simulated_are_named(kws, tmp_path, accelerator, arguments, message):
    model = ol.load(run_vela(kws, tmp_path, *arguments, accelerator=accelerator))
    with pytest.raises(ol.Error, match=message):
        ol.run(model, random_inputs(model))


def test_the_check_command_takes_the_target_from_the_file(kws, tmp_path):
    file = run_vela(kws, tmp_path, accelerator="ethos-u65-256")
    assert main(["check", str(kws), "--compiled", str(file), "--json", str(tmp_path / "r.json")]) == 0
    record = json.loads((tmp_path / "r.json").read_text())
    assert (record["verdict"], record["regions"][0]["target"]) == ("exact", "ethos-u65-256")
