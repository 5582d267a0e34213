"""Choosing one of a TFLite file's signatures."""

import hashlib
import json

import numpy as np
import pandas
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import offloadlab as ol
from offloadlab.cli import main
from tests.support.control_flow import BRANCHES, if_model, while_model, with_signatures
from tests.support.needs import corpus
from tests.support.oracles import random_inputs
from tests.support.vela_command import run_vela

ALONE = {"choose": if_model(), "repeat": while_model()}
BOTH = with_signatures(**ALONE)


def on_litert(data, signature, graph, inputs):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    runner = interpreter.get_signature_runner(signature)
    names = {details["name"]: name for name, details in runner.get_input_details().items()}
    results = runner(**{names[value.name]: x for value, x in zip(graph.inputs, inputs, strict=True)})
    by_tensor = {details["name"]: results[name] for name, details in runner.get_output_details().items()}
    return [by_tensor[value.name] for value in graph.outputs]


@pytest.mark.parametrize("name", ALONE)
def test_a_signature_runs_and_costs_as_if_it_were_alone(name):
    graph = ol.load(BOTH, signature=name)
    inputs = random_inputs(graph)
    ol.verify([ol.run(graph, inputs), on_litert(BOTH, name, graph, inputs)])
    plan, alone = ol.partition(graph), ol.partition(ol.load(ALONE[name]))
    for figure in ("npu_cycles", "sram_bytes", "flash_bytes", "cycles"):
        assert getattr(plan.cost, figure) == getattr(alone.cost, figure)
    assert ol.compare(plan).verdict == "exact"
    assert graph.origin.sha256 == hashlib.sha256(BOTH).hexdigest()


def test_the_first_is_the_default_and_a_note_names_the_others():
    graph = ol.load(BOTH)
    assert ol.structural_equal(graph, ol.load(BOTH, signature="choose"))
    assert "the signatures 'choose' and 'repeat'. This is 'choose'" in graph.origin.notes[-1]


def test_a_saved_copy_has_every_signature(tmp_path):
    ol.save(ol.load(BOTH, signature="repeat"), tmp_path / "copy.tflite")
    for name in ALONE:
        graph = ol.load(BOTH, signature=name)
        inputs = random_inputs(graph)
        ol.verify(
            [ol.run(graph, inputs), on_litert((tmp_path / "copy.tflite").read_bytes(), name, graph, inputs)]
        )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BOTH, "it has 'choose' and 'repeat'. Did you mean repeat"),
        (if_model(), "it has none"),
        (BRANCHES, "ONNX"),
    ],
    ids=["mistyped", "none", "other format"],
)
def test_an_unknown_signature_is_an_error(data, message):
    with pytest.raises(ol.Error, match=message):
        ol.load(data, signature="repeats")


@pytest.mark.parametrize("name", ALONE)
def test_a_file_compiled_with_all_signatures_is_checked_for_one(name, tmp_path):
    (source := tmp_path / "both.tflite").write_bytes(BOTH)
    file, report = run_vela(source, tmp_path), tmp_path / "result.json"
    assert (
        main(["check", str(source), "--signature", name, "--compiled", str(file), "--json", str(report)]) == 0
    )
    result = json.loads(report.read_text())
    assert result["model"]["signature"] == name and "is byte-identical" in " ".join(result["answer"])
    assert result["cost"]["npu_cycles"] == ol.partition(ol.load(ALONE[name])).cost.npu_cycles
    graph = ol.load(BOTH, signature=name)
    inputs = random_inputs(graph)
    ol.verify(
        [ol.run(ol.load(file, signature=name), inputs), ol.run(graph, inputs, arithmetic="tflite-micro")]
    )


def test_lyra_s_encoder_is_its_second_signature():
    path = corpus("lyra_quantizer_float32.tflite")
    graph = ol.load(path, signature="encode")
    inputs = [np.array(46, "int32"), random_inputs(graph)[1]]
    ol.verify([ol.run(graph, inputs), on_litert(path.read_bytes(), "encode", graph, inputs)])


def test_data_may_have_the_names_of_the_signature(tmp_path):
    (source := tmp_path / "both.tflite").write_bytes(BOTH)
    graph = ol.load(BOTH)
    mode, x = random_inputs(graph)
    (expected,) = on_litert(BOTH, "choose", graph, [mode, x])
    ol.verify([ol.run(graph, {"end1": x, "end0": mode}), [expected]])
    np.savez(inputs := tmp_path / "inputs.npz", end1=x, end0=mode)
    np.savez(outputs := tmp_path / "outputs.npz", end0=expected)
    assert ol.check(source, inputs=inputs, outputs=outputs).passed
    (state,) = ol.load(BOTH, state={"end1": "end0"}).state
    assert (state.before.name, state.after.name) == (graph.inputs[1].name, graph.outputs[0].name)


def test_a_sweep_takes_the_signature_that_it_is_given(tmp_path):
    (model := tmp_path / "both.tflite").write_bytes(BOTH)
    table = tmp_path / "table.csv"
    flags = ["--target", "ethos-u55-128", "--signature", "repeat", "--csv", str(table)]
    assert main(["sweep", str(model), *flags]) == 0
    cycles = {name: ol.partition(ol.load(data)).cost.npu_cycles for name, data in ALONE.items()}
    assert pandas.read_csv(table)["npu_cycles"].item() == cycles["repeat"] != cycles["choose"]
