import sys
import time

import numpy as np
import psutil
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.rules import quantized_conv, quantized_input

ON_LITERT = """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
model, inputs, outputs = sys.argv[1:]
interpreter = Interpreter(model)
interpreter.allocate_tensors()
for i, x in enumerate(interpreter.get_input_details()):
    interpreter.set_tensor(x["index"], np.fromfile(f"{inputs}/input_{i}.bin", x["dtype"]).reshape(x["shape"]))
interpreter.invoke()
for i, y in enumerate(interpreter.get_output_details()):
    interpreter.get_tensor(y["index"]).tofile(f"{outputs}/output_{i}.bin")
"""
ON_ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime
model, inputs, outputs = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.x64quantprecision", "1")
session = onnxruntime.InferenceSession(model, options)
given = {x.name: np.load(f"{inputs}/input_{i}.npy") for i, x in enumerate(session.get_inputs())}
for i, y in enumerate(session.run(None, given)):
    np.save(f"{outputs}/output_{i}.npy", y)
"""


def python(source, **options):
    return ol.CommandEngine([sys.executable, "-c", source, "{model}", "{inputs}", "{outputs}"], **options)


def relu_on(engine):
    graph = ol.graph(ops.relu(ol.input("x", (2, 8))))
    return ol.partition(graph, ol.Target("mine", ["relu"], engine=engine))


@pytest.mark.parametrize(
    ("source", "options"), [(ON_LITERT, {"arrays": "raw"}), (ON_ONNX_RUNTIME, {"format": "onnx"})]
)
def test_a_real_runtime_serves_as_the_program(source, options):
    graph = ol.graph(quantized_conv(quantized_input()))
    npu = ol.Target("mine", ["conv2d bias_add requantize"], engine=python(source, name="sim", **options))
    result = ol.compare(ol.partition(graph, npu))
    assert result.passed and result.coverage.compared == (0, 1, 2)
    assert result.to_dict()["targets"][0]["engine"]["evidence"] == "simulated"


def test_a_wrong_result_is_a_mismatch():
    copy = ol.CommandEngine(["cp", "{inputs}/input_0.npy", "{outputs}/output_0.npy"])
    assert ol.compare(relu_on(copy)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("script", "arrays", "message"),
    [
        ("exit 3", "npy", "exited with status 3"),
        ("kill -SEGV $$", "npy", r"was killed by signal 11 \(Segmentation fault\)"),
        ("touch $1/out.npy", "npy", r"wrote no output_0.npy \(only out.npy\)"),
        ("echo text > $1/output_0.npy", "npy", "wrote an output_0.npy that NumPy cannot read"),
        (
            "cp $0 $1/output_0.npy",
            "npy",
            r"wrote float32\[16\] to output_0.npy, which should be float32\[2×8\]",
        ),
        ("echo 12 > $1/output_0.bin", "raw", r"wrote 3 bytes to output_0.bin, where float32\[2×8\] has 64"),
    ],
)
def test_a_failure_is_an_error_that_shows_the_output(tmp_path, script, arrays, message):
    np.save(tmp_path / "flat.npy", np.zeros(16, np.float32))
    command = ["sh", "-c", f"echo loading; echo trouble >&2; {script}", tmp_path / "flat.npy", "{outputs}"]
    with pytest.raises(ol.TargetError, match=f"sh {message}.*, on operator 0 .*\n  loading\n  trouble$"):
        ol.compare(relu_on(ol.CommandEngine(command, arrays=arrays)))


def test_a_hang_is_stopped_with_the_processes_that_it_started():
    engine = ol.CommandEngine(["sh", "-c", "sleep 60 & echo $!; wait", "{outputs}"], timeout=0.5)
    with pytest.raises(ol.TargetError, match=r"did not finish within the timeout of 0\.5 s") as caught:
        ol.compare(relu_on(engine))
    sleeper, deadline = int(str(caught.value).split()[-1]), time.monotonic() + 10
    with pytest.raises(psutil.NoSuchProcess):
        while psutil.Process(sleeper).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
        raise psutil.NoSuchProcess(sleeper)


def test_no_shell_reads_the_arguments():
    with pytest.raises(ol.TargetError, match=r"\$HOME; \{other\} \* --out=/.*outputs$"):
        ol.compare(relu_on(ol.CommandEngine(["echo", "$HOME;", "{other}", "*", "--out={outputs}"])))


def test_mistakes_in_the_command_are_named():
    with pytest.raises(ol.TargetError, match="a list of words"):
        ol.CommandEngine("simulate {model} {outputs}")
    with pytest.raises(ol.TargetError, match=r"must name \{outputs\}"):
        ol.CommandEngine(["simulate", "{model}"])
    with pytest.raises(ol.TargetError, match="format must be 'tflite'"):
        ol.CommandEngine(["simulate", "{outputs}"], format="dlc")
    with pytest.raises(ol.SetupError, match="no-such-simulator is not there"):
        ol.compare(relu_on(ol.CommandEngine(["no-such-simulator", "{outputs}"])))
