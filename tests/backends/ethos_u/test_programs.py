"""ExecuTorch programs, alone and with the TOSA of their delegates."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli
from tests.support import needs
from tests.support.executorch_files import Program, blocks, compiled
from tests.support.tosa_files import conv, file, pad, table, tensor, transpose

PROGRAM, TOSA = ol.examples.model("executorch"), ol.examples.model("tosa")
SOUND = (
    "et141_cnn_u55",
    "et141_cnn_u65",
    "et160_block_u55",
    "et160_cnn16_u55",
    "et160_cnn_u55",
    "et160_cnn_u85",
    "et160_topk_u55",
)
SHAPE = (1, 6, 6, 4)


def published(name):
    path = needs.shared(f"programs/{name}.pte")
    return path, sorted(path.parent.glob(f"{name}.*.tosa"), reverse=True), np.load(path.with_suffix(".npz"))


def checked(program, tosa=None, inputs=None, **options):
    return ol.compare(ol.partition(ol.load(program, tosa=tosa)), inputs, **options)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_equals_arms_reference_model_and_passes(name):
    path, tosa, arrays = published(name)
    samples = ol.Dataset(arrays["x"])
    np.testing.assert_array_equal(ol.run(ol.load(path), samples)[0], arrays["y_tosa"])
    result = checked(path, tosa, samples)
    assert result.verdict == "exact" and not result.coverage.not_compared, result.answer
    assert sum(result.plan.cost.cycles.values()) == result.plan.cost.npu_cycles


@pytest.mark.parametrize(
    ("name", "culprits", "words"),
    [
        ("et141_mix_u55_FAULT", ["TRANSPOSE", "TABLE", "PAD"], "strides of the unpadded tensor"),
        ("et141_cnn16_u55_FAULT", ["RESCALE"], "overflows"),
        (
            "et160_relu6_u55_FAULT",
            [],
            "1 output where 2 are passed. The result of operator 4 (TRANSPOSE) is lost",
        ),
    ],
)
@pytest.mark.parametrize("is_generated", [False, True])
def test_a_faulty_program_fails_with_its_cause(name, culprits, words, is_generated):
    path, tosa, arrays = published(name)
    result = checked(path, tosa, None if is_generated else ol.Dataset(arrays["x"]), allow_unchecked=True)
    assert (result.verdict, [operator.op for operator in result.culprits]) == ("mismatch", culprits)
    assert words in result.answer


def test_rows_name_modules_and_never_a_source_path():
    path, tosa, _ = published("et160_cnn_u55")
    result = checked(path, tosa)
    assert "fc" in [operator.name for operator in result.operators]
    shown = json.dumps(result.to_dict()) + str(result.plan.graph) + str(result._repr_mimebundle_())
    assert ".py" not in shown and "example/" not in shown and "a160/" not in shown


def test_another_backends_delegate_is_drawn_and_named_as_not_run():
    path, _, arrays = published("et141_xnnpack_cnn_int8")
    result = checked(path)
    assert result.verdict == "unchecked" and "XnnpackBackend, not run" in result.answer
    assert "XnnpackBackend" in ol.draw(result.plan).svg
    with pytest.raises(ol.UnsupportedError, match="XnnpackBackend"):
        ol.run(result.plan.graph, arrays["x"][0])


def test_alone_it_is_unchecked_and_has_its_placement_and_memory():
    result = checked(PROGRAM, budget=ol.Budget(sram=1000))
    assert result.verdict == "unchecked" and "dump_intermediate_artifacts_to" in result.answer
    assert len(result.plan.regions) == 2 and "max_pool2d_with_indices" in [
        r.op for r in result.plan.host_rows
    ]
    assert result.plan.cost.file_bytes == PROGRAM.stat().st_size and not result.limits[0].is_met
    assert result.plan.cost.ram_bytes == checked(PROGRAM, TOSA).plan.cost.ram_bytes


def test_the_bundled_program_reads_digits():
    result = checked(PROGRAM, TOSA, ol.examples.dataset(25))
    assert result.verdict == "exact" and {"stem", "logits"} <= {
        operator.name for operator in result.operators
    }
    (scores,) = ol.run(ol.load(PROGRAM), ol.examples.dataset(25))
    (original,) = ol.run(ol.load(ol.examples.model("onnx")), ol.examples.dataset(25))
    assert np.mean(scores.argmax(-1) == original.argmax(-1)) > 0.95


def test_recorded_outputs_are_compared_with_the_program_alone():
    graph, samples = ol.load(PROGRAM), ol.examples.dataset(3)
    (right,) = ol.run(ol.load(PROGRAM, tosa=TOSA), samples)
    result = ol.compare(graph, samples, outputs=right)
    assert result.verdict == "exact" and "not that it computes what its source does" in result.answer
    assert ol.compare(graph, samples, outputs=right[::-1]).verdict == "mismatch"


@pytest.fixture
def layers(tmp_path):
    """Three graphs that only their weights tell apart, in files whose names mislead."""
    graphs = [file(conv(tensor(SHAPE), 4, seed, f"layer{seed}")) for seed in range(3)]
    for name, data in zip(("2", "0", "1"), graphs, strict=True):
        (tmp_path / f"output_tag{name}.tosa").write_bytes(data)
    return graphs


def chain(*delegates, between=None, **options):
    program = Program()
    x = program.input(SHAPE)
    for position, data in enumerate(delegates):
        x = program.kernel(between, [x], program.tensor(SHAPE)) if between and position else x
        x = program.delegate(data, [x], program.tensor(SHAPE), **options)
    return program.file(x)


def test_graphs_are_matched_by_content_and_one_may_serve_twice(layers, tmp_path):
    result = checked(chain(*(blocks(compiled(layers[seed])) for seed in (1, 0, 1))), tmp_path)
    assert [operator.name for operator in result.operators[::2]] == ["layer1", "layer0", "layer1"]
    assert result.verdict == "exact" and "No delegate matches 1 other TOSA file" in result.answer


def test_the_programs_own_bytes_run_and_damage_to_its_weights_never_passes(layers, tmp_path):
    stream = compiled(layers[0])
    for place, is_seen in ((1, True), (len(stream.weights) - 1, False)):
        weights = bytearray(stream.weights)
        weights[place] ^= 0x40
        result = checked(chain(blocks(stream, weight_data=bytes(weights))), tmp_path / "output_tag2.tosa")
        assert result.verdict == "mismatch" and "but the weights" in result.answer
        assert bool(result.culprits) or not is_seen
        assert ("look at the module layer0" in result.answer) == bool(result.culprits)


def test_other_commands_leave_one_error_and_one_cost_for_the_delegate(tmp_path):
    data = file(conv(conv(tensor(SHAPE), 4), 4, seed=1))
    (tmp_path / "out.tosa").write_bytes(data)
    stream = blocks(compiled(data, memory_mode="Sram_Only"))
    told, untold = (
        checked(chain(stream, flags=flags), tmp_path) for flags in ("--memory-mode Sram_Only", "")
    )
    assert [len({operator.probe for operator in r.operators}) for r in (told, untold)] == [2, 1]
    assert told.passed and untold.passed and "share one error and one cost" in untold.answer
    assert untold.plan.cost.npu_cycles and not untold.plan.cost.cycles
    (tmp_path / "out.tosa").write_bytes(file(conv(conv(tensor(SHAPE), 4), 4, seed=2)))
    stale = checked(chain(stream), tmp_path)
    assert stale.verdict == "mismatch" and "from the same export" in stale.answer


def test_flags_that_name_paths_are_not_passed_to_vela(layers, tmp_path):
    flags = f"--output-dir={tmp_path}/written --config={tmp_path}/absent.ini"
    assert checked(chain(blocks(compiled(layers[0])), flags=flags), tmp_path).passed
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: replace(s, inputs=()), "0 inputs where 1 is passed"),
        (
            lambda s: replace(s, outputs=(s.outputs[0]._replace(element_bytes=2),)),
            "144 values of 16 bits as output 0",
        ),
        (lambda s: replace(s, arena_bytes=16), "out of range"),
    ],
)
def test_a_delegate_that_does_not_fit_its_call_is_a_mismatch_without_its_tosa(layers, change, words):
    result = checked(chain(blocks(change(compiled(layers[0])))))
    assert result.verdict == "mismatch" and words in result.answer


def test_dedicated_sram_is_measured_from_the_commands():
    target, data = "ethos-u65-256", file(conv(conv(conv(tensor(SHAPE), 32), 32), 4))
    program = chain(blocks(compiled(data, target)), flags="--memory-mode=Dedicated_Sram_384KB")
    measured, planned = (ol.partition(ol.load(m), target).cost.ram_bytes for m in (program, data))
    assert 0 < planned - 16 <= measured <= planned


def test_an_unknown_host_kernel_leaves_what_follows_it_unchecked(layers, tmp_path):
    result = checked(chain(*(blocks(compiled(data)) for data in layers[:2]), between="mine::op"), tmp_path)
    assert (result.verdict, result.coverage.compared, result.coverage.not_compared) == (
        "unchecked",
        (0, 1),
        (3, 4),
    )


def test_tensors_pass_as_plain_bytes(layers, tmp_path):
    program = Program()
    y = program.delegate(
        blocks(compiled(layers[0])), [program.input((144,), "uint8")], program.tensor((36, 4), "uint8")
    )
    assert checked(program.file(y), tmp_path).verdict == "exact"


def test_wrong_companions_and_options_are_named(layers, tmp_path):
    (tmp_path / "empty").mkdir()
    for model, tosa, message in (
        (PROGRAM, tmp_path, r"No TOSA graph of the 3 given fits delegate 0, which takes int8\[1×1×8×8\]"),
        (PROGRAM, tmp_path / "empty", "no .tosa file"),
        (PROGRAM, ol.examples.model(), "is TFLite, and not TOSA"),
        (ol.examples.model(), TOSA, "belong to an ExecuTorch program"),
    ):
        with pytest.raises(ol.InputError, match=message):
            ol.load(model, tosa=tosa)
    with pytest.raises(ol.TargetError, match="already compiled this model for ethos-u55-128"):
        ol.partition(ol.load(PROGRAM), "ethos-u85-256")


def test_a_program_is_swept_as_it_is_and_other_tools_say_why_not(tmp_path):
    graph = ol.load(PROGRAM, tosa=TOSA)
    assert list(ol.sweep(graph, ["ethos-u55-128", "ethos-u85-256"]).verdict) == ["exact", "error"]
    with pytest.raises(ol.TargetError, match="options are fixed"):
        ol.fit(graph, "ethos-u55-128", ol.Budget(sram="1M"))
    with pytest.raises(ol.UnsupportedError, match="ExecuTorch's own runner"):
        ol.export(checked(PROGRAM, TOSA), tmp_path / "firmware")
    with pytest.raises(ol.TargetError, match="give its TOSA"):
        checked(PROGRAM, budget=ol.Budget(fps=10))
    with pytest.raises(ol.InputError, match="already compiled"):
        ol.quantize(graph, ol.examples.dataset(2))
    with pytest.raises(ol.InputError, match="Change the PyTorch model"):
        ol.fix(ol.partition(ol.load(TOSA / "tag0.tosa")))


def test_weights_that_cannot_be_decoded_are_a_mismatch_without_the_tosa(layers):
    stream = compiled(layers[0])
    result = checked(chain(blocks(stream, weight_data=b"\xff" * len(stream.weights))))
    assert result.verdict == "mismatch" and "delegate 0 cannot run" in result.answer


@pytest.mark.parametrize(
    "flags", ["--memory-mode=Sram_Only", "--memory-mode=Dedicated_Sram"], ids=["rebuilt", "other commands"]
)
def test_a_command_that_cannot_run_is_traced_to_its_operator(tmp_path, flags):
    image = tensor((1, 16, 16, 4))
    result = pad(table(transpose(conv(conv(image, 4), 4, seed=1), 0, 3, 1, 2)), 0, 0, 0, 0, 1, 1, 1, 1)
    (tmp_path / "out.tosa").write_bytes(data := file(result))
    program, stream = Program(), blocks(compiled(data, "ethos-u85-256", memory_mode="Sram_Only"))
    y = program.delegate(stream, [program.input(image.shape)], program.tensor(result.shape), flags=flags)
    found = checked(program.file(y), tmp_path)
    assert found.verdict == "mismatch" and "operator 5 (TABLE), Vela makes a command" in found.answer
    assert ("cannot run either" in found.answer) == ("Dedicated" in flags)


def test_the_command(tmp_path, capsys):
    assert cli.main(["check", str(PROGRAM)]) == 1
    assert (
        cli.main(["check", "--tosa", str(TOSA), str(PROGRAM), "--json", str(tmp_path / "result.json")]) == 0
    )
    assert cli.main(["check", str(PROGRAM), "--tosa", *map(str, TOSA.iterdir()), "--sram", "1K"]) == 1
    assert json.loads((tmp_path / "result.json").read_text())["model"]["format"] == "executorch"
    assert re.search(r"CONV2D +residual_conv1 +region 0", capsys.readouterr().out)
    copy = shutil.copy(TOSA / "tag0.tosa", tmp_path)
    assert cli.main(["check", copy, "--target", "ethos-u85-128"]) == 0
    assert "Passed (exact)" in capsys.readouterr().out
