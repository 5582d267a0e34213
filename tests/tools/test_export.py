"""The firmware folder: its bytes, its C, its self-test, and what is refused."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.cli import main
from offloadlab.formats.tflite import needs
from offloadlab.tools.export import c_code, resolver
from offloadlab.workers import micro
from tests.support import micro_headers
from tests.support.firmware import Board, compile_with
from tests.support.needs import corpus, need
from tests.support.tflite_files import Sketch
from tests.support.vela_command import run_vela

HOSTILE = '1 */ "x"\n#error \\ ??/ <b>|é'


@pytest.fixture(scope="module", autouse=True)
def installed():
    need(micro.is_installed(), "the tflite-micro package is not installed")


@pytest.fixture(scope="module")
def plan():
    return ol.partition(ol.load(ol.examples.model()))


@pytest.fixture(scope="module")
def firmware(plan, tmp_path_factory):
    result = ol.compare(plan, ol.examples.dataset(limit=5))
    return ol.export(result, tmp_path_factory.mktemp("export") / "new/firmware")


@pytest.fixture(scope="module")
def board(firmware, tmp_path_factory):
    return Board(firmware.folder, tmp_path_factory.mktemp("board"))


def awkward(last="SIN"):
    """Hostile and repeated names, an input that nothing reads, and an integer and a float output."""
    sketch = Sketch()
    sketch.input((2,), "int8", 0.5, name="unused")
    x, y = (sketch.input((1, 40), "int16", 0.001, name=name) for name in (HOSTILE, HOSTILE + "!"))
    total = sketch.output((1, 40), "int16", 0.002, name="int")
    sketch.operator("ADD", [x, y], [total], "Add")
    sketch.operator("DEQUANTIZE", [total], [real := sketch.tensor((1, 40))])
    return sketch.operator(last, [real] * (1 + (last == "POW")), [sketch.output((1, 40), name="")]).data


@pytest.fixture(scope="module")
def awkward_firmware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    (model := folder / '3 "models" #é$.tflite').write_bytes(awkward())
    return ol.export(ol.check(model, "ethos-u85-128"), folder / "firmware")


@pytest.fixture(scope="module")
def awkward_board(awkward_firmware, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("board")
    return Board(awkward_firmware.folder, scratch, "-DMODEL_3_MODELS_E_TOLERANCE_STEPS=2000")


def command_in(folder, start):
    (line,) = (x for x in (folder / "README.md").read_text().split("\n") if x.startswith(f"    {start}"))
    return shlex.split(line)


def run_vela_as_written(folder):
    _, where, _, _, *arguments = command_in(folder, "cd ")
    subprocess.run([sys.executable, "-m", "ethosu.vela", *arguments], cwd=folder / where, capture_output=True)
    return (folder / where / "output/model_vela.tflite").read_bytes()


def test_the_file_and_the_array_are_what_vela_makes_of_the_user_s_file(firmware, board, tmp_path):
    data = firmware.model.read_bytes()
    assert (
        data == run_vela(ol.examples.model(), tmp_path).read_bytes() == run_vela_as_written(firmware.folder)
    )
    assert board.model.origin.encoding.data == data
    result = json.loads((firmware.folder / "result.json").read_text())
    assert result["passed"] and result["cost"]["file_bytes"] == len(data)
    assert "Passed (exact)" in (firmware.folder / "report.html").read_text()


def test_the_command_works_with_the_user_s_own_configuration(plan, tmp_path):
    (config := tmp_path / "my board.ini").write_text(
        "[System_Config.My board]\ncore_clock=1e8\naxi0_port=Sram\naxi1_port=Dram\nSram_clock_scale=1\n"
        "Dram_clock_scale=0.5\n[Memory_Mode.M]\nconst_mem_area=Axi1\narena_mem_area=Axi1\n"
        "cache_mem_area=Axi0\narena_cache_size=4096\n"
    )
    target = ol.target("ethos-u65-256", config=config, system_config="My board", memory_mode="M")
    written = ol.export(result := ol.compare(ol.partition(plan.graph, target)), tmp_path / "firmware")
    assert run_vela_as_written(written.folder) == written.model.read_bytes()
    assert f"Give ethosu_init {result.plan.cost.ram_bytes:,} bytes" in str(written)


def test_a_pinned_plan_is_one_file_which_its_command_gives_again(plan, tmp_path, monkeypatch):
    pinned = ol.partition(plan.graph, host=[1])
    written = ol.export(ol.compare(pinned), tmp_path / "firmware")
    model = ol.load(written.model)
    assert [node.label for node in model.nodes] == ["ethos-u", "CONV_2D", "ethos-u", "MAX_POOL_2D", "ethos-u"]
    assert model.inputs[0].name == "image" and written.model.stat().st_size == pinned.cost.file_bytes
    monkeypatch.chdir(written.folder)
    assert main(command_in(written.folder, "offloadlab export")[1:]) == 0
    assert (written.folder / "again/model_vela.tflite").read_bytes() == written.model.read_bytes()


@pytest.mark.parametrize(
    ("tools", "flags"), [("", []), ("arm-none-eabi-", ["-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"])]
)
def test_the_code_compiles_without_a_warning(firmware, awkward_firmware, tools, flags, tmp_path):
    headers = micro_headers.write(tmp_path / "headers")
    for folder in (firmware.folder, awkward_firmware.folder):
        compile_with(f"{tools}gcc", "-std=c99", "-Os", "-c", *flags, *folder.glob("*.c"), folder=tmp_path)
        compile_with(
            f"{tools}g++", "-std=c++17", "-c", *flags, "-I", headers, *folder.glob("*.cc"), folder=tmp_path
        )
    assert len(list(tmp_path.glob("*.o"))) == 8


def test_the_header_gives_a_program_the_model_s_interface(firmware, plan, tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "digits_int8_model.h"\nint main(void) {\n'
        "  const int shape[DIGITS_INT8_INPUT_0_RANK] = DIGITS_INT8_INPUT_0_SHAPE;\n"
        '  printf("%d %d %d %.17g %d %u", (int)((uintptr_t)digits_int8_model % 16), shape[1],\n'
        "         (int)sizeof(DIGITS_INT8_OUTPUT_0_TYPE), (double)DIGITS_INT8_INPUT_0_SCALE,\n"
        "         1-DIGITS_INT8_INPUT_0_ZERO_POINT, DIGITS_INT8_ARENA_BYTES);\n}\n"
    )
    compile_with(
        "gcc", "-I", firmware.folder, "main.c", firmware.folder / "digits_int8_model.c", folder=tmp_path
    )
    printed = map(float, subprocess.check_output([tmp_path / "a.out"]).split())
    assert list(printed) == [0, 8, 1, float(np.float32(1 / 255)), 129, firmware.arena_bytes]
    parts = json.loads((firmware.folder / "interface.json").read_text())["arena_parts"]
    planned, own, margin = parts.values()
    assert (planned, planned + own + margin) == (plan.cost.ram_bytes, firmware.arena_bytes) and own > 500


def test_the_arena_holds_a_host_kernel_s_scratch_buffer(tmp_path):
    sketch = Sketch()
    x, y = sketch.input((1, 32, 32, 4), "int8", 0.1), sketch.tensor((1, 32, 32, 4), "int8", 0.2)
    sketch.operator("ADD", [x, x], [y], "Add")
    operands = [sketch.constant([1, 32, 32, 8]), sketch.constant(np.ones((8, 1, 1, 4)), "int8", scale=0.1), y]
    result = sketch.output((1, 32, 32, 8), "int8", 0.2)
    sketch.operator("TRANSPOSE_CONV", operands, [result], "TransposeConv", 2, strideW=1, strideH=1)
    plan = ol.partition(ol.load(sketch.data), ol.target("ethos-u55-128", ignore_ops="TRANSPOSE_CONV"))
    # That kernel sums into 32 bits, which Vela knows nothing of.
    assert ol.export(ol.compare(plan), tmp_path).arena_bytes > plan.cost.ram_bytes + 4 * 32 * 32 * 8


def test_the_arena_holds_what_tflite_micro_needs_only_while_it_starts(tmp_path):
    # Vela unrolls the LSTM into many small tensors, whose list is larger than they are.
    written = ol.export(ol.compare(ol.partition(ol.load(corpus("mnist_lstm_int8.tflite")))), tmp_path)
    content = needs.host_part(written.model.read_bytes(), ["ethos-u"])
    used = micro.arena_used(content, written.arena_bytes - written.arena.parts["margin"])
    with pytest.raises(ol.WorkerError):
        micro.arena_used(content, used + 2048)


def test_the_resolver_has_exactly_the_operators_by_tflite_micro_s_own_names(firmware):
    assert micro_headers.real_methods() == resolver.METHODS | {"ethos-u": "AddEthosU"}
    code = (firmware.folder / "digits_int8_resolver.h").read_text()
    assert re.findall(r"resolver\.(\w+)\(", code) == ["AddEthosU", "AddMaxPool2D"] and "Resolver<2>" in code


def check_log(firmware, log, monkeypatch):
    """With the README's own command."""
    monkeypatch.chdir(firmware.folder)
    (firmware.folder / "board.log").write_bytes(log if isinstance(log, bytes) else log.encode())
    return main(command_in(firmware.folder, "offloadlab check")[1:])


def test_the_self_test_passes_on_right_outputs_and_its_log_is_read(firmware, board, monkeypatch, capsys):
    status, log = board.self_test()
    assert status == 0 and log.endswith("self-test passed\n") and log.count("offloadlab-output") == 4
    captured = b"\xff\0boot\r\n" + b"".join(
        b"[12:00:01.5] %s\r\n" % line for line in log.encode().split(b"\n")
    )
    for form in (log, captured, log + log, log.encode("utf-16")):
        assert check_log(firmware, form, monkeypatch) == 0
        assert capsys.readouterr().out.startswith("Passed (exact): the recorded outputs")


@pytest.mark.parametrize(("steps", "verdict"), [(1, "Passed (rounding)"), (64, "Not passed (mismatch)")])
def test_the_self_test_finds_one_wrong_value(firmware, board, steps, verdict, monkeypatch, capsys):
    def change(outputs, run):
        outputs[0][0, -1] ^= steps * (run == 3)

    status, log = board.self_test(change)
    assert (
        status == 1 and "sample 3, output 0: values that are not the simulator's: 1\nself-test FAILED" in log
    )
    check_log(firmware, log, monkeypatch)
    assert capsys.readouterr().out.startswith(verdict)


def test_a_model_that_does_not_run_fails_the_self_test(board):
    status, log = board.self_test(fails_at=2)
    assert status == -1 and log.endswith("did not run on sample 2\n")


def test_floats_and_a_chosen_tolerance(awkward_firmware, awkward_board, monkeypatch):
    def off_by(steps, real):
        def change(outputs, run):
            outputs[0][0, np.abs(outputs[0].astype(int)).argmin()] -= steps
            outputs[1][0, 0] += real

        return change

    assert check_log(awkward_firmware, awkward_board.self_test()[1], monkeypatch) == 0
    errors = [(2000, 1e-5), (-2000, 0), (2001, 0), (0, 1e-3), (-2001, np.nan)]
    assert [awkward_board.self_test(off_by(*error))[0] for error in errors] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda lines: lines[:3] + lines[4:], "output 1 of sample 0 has lost a line"),
        (lambda lines: [lines[0][:40] + lines[0][42:], *lines[1:]], "output 0 of sample 0 has lost"),
        (lambda lines: lines[:4], "cut short"),
        (lambda lines: [lines[0][:50]], "damaged"),
        (lambda lines: [*lines, "offloadlab-output 0 0 0 00 ;"], "several runs"),
        (lambda lines: [*lines, "offloadlab-output 0 2 0 00 ;"], "3 outputs"),
    ],
)
def test_a_damaged_log_is_an_error(awkward_firmware, awkward_board, damage, said, monkeypatch, capsys):
    lines = awkward_board.self_test()[1].split("\n")
    assert check_log(awkward_firmware, "\n".join(damage(lines)), monkeypatch) == 2
    assert said in capsys.readouterr().err


def test_names_stay_out_of_the_code(awkward_firmware):
    folder = awkward_firmware.folder
    for path in (*folder.glob("*.[ch]"), *folder.glob("*.cc"), folder / "README.md"):
        assert not re.search(r'#error|\?\?|<b>|é|"models"', path.read_text()), path
    assert "<b>|" not in (folder / "report.html").read_text()
    assert HOSTILE in [x["name"] for x in json.loads((folder / "interface.json").read_text())["inputs"]]


@given(st.text())
def test_any_name_gives_an_identifier(name):
    assert re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", c_code.prefix(name))


def test_paired_state_is_fed_back_in_the_vectors(tmp_path, monkeypatch):
    sketch = Sketch()
    x, before = (sketch.input((1, 8), "int8", scale, name=name) for name, scale in (("x", 0.01), ("h", 0.2)))
    data = sketch.operator("ADD", [x, before], [sketch.output((1, 8), "int8", 0.2, name="y")], "Add").data
    result = ol.compare(ol.partition(ol.load(data, state={"h": "y"})))
    written = ol.export(result, tmp_path / "firmware", samples=5)
    inputs, outputs = (np.fromfile(written.folder / f"test_{x}.bin", "int8") for x in ("inputs", "outputs"))
    states = inputs.reshape(5, 2, 8)[:, 1]
    assert not states[0].any() and states[1:].any() and np.array_equal(states[1:].ravel(), outputs[:-8])
    assert "Input 1 is state" in str(written)
    status, log = Board(written.folder, tmp_path).self_test()
    assert status == 0 == check_log(written, log, monkeypatch)


def running_sum():
    sketch = Sketch()
    step = {"dtype": "int8", "scale": 0.2}

    def handle():
        sketch.operator(
            "VAR_HANDLE", [], [found := sketch.tensor((), "resource")], "VarHandle", sharedName="sum"
        )
        return found

    x, total = sketch.input((1, 8), "int8", 0.01), sketch.output((1, 8), **step)
    sketch.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    sketch.operator("READ_VARIABLE", [variable := handle()], [before := sketch.tensor((1, 8), **step)])
    sketch.operator("ADD", [x, before], [total], "Add").operator("ASSIGN_VARIABLE", [variable, total], [])
    sketch.start_subgraph()
    return sketch.operator("ASSIGN_VARIABLE", [handle(), sketch.constant([[0] * 8], **step)], []).data


@pytest.mark.parametrize("sequence", [True, False])
def test_the_self_test_treats_a_model_s_own_state_as_the_comparison_did(sequence, tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(-128, 128, (4, 1, 8), "int8")
    plan = ol.partition(ol.load(running_sum()))
    written = ol.export(ol.compare(plan, ol.Dataset(frames, sequence=sequence)), tmp_path / "firmware")
    assert plan.cost.ram_bytes == plan.cost.sram_bytes + 8
    assert "MODEL_RESOURCE_VARIABLES 1" in (written.folder / "model_model.h").read_text()
    assert {"AddCallOnce", "AddVarHandle", "AddReadVariable", "AddAssignVariable"} < set(written.methods)
    board = Board(written.folder, tmp_path)
    status, log = board.self_test()
    assert status == 0 == check_log(written, log, monkeypatch)
    # A board that loses its state is wrong from the second frame on, and only in a sequence.
    assert board.self_test(keeps_state=False)[0] == 3 * sequence


def test_a_detector_s_unfilled_rows_are_not_compared(tmp_path, monkeypatch):
    sketch = Sketch()
    x, y = sketch.input((1, 16, 4), "int8", 0.02), sketch.tensor((1, 16, 4), "int8", 1 / 256, -128)
    sketch.operator("LOGISTIC", [x], [y]).operator("DEQUANTIZE", [y], [real := sketch.tensor((1, 16, 4))])
    options = {"max_detections": 25, "max_classes_per_detection": 1, "num_classes": 3}
    options |= dict.fromkeys(("nms_score_threshold", "nms_iou_threshold"), 0.5)
    options |= dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 5.0)
    operands = [real, real, sketch.constant(np.random.default_rng(0).uniform(0.1, 0.8, (16, 4)), "float32")]
    results = [sketch.output(()) for _ in range(4)]
    sketch.operator(
        "TFLite_Detection_PostProcess", operands, results, custom_options=flexbuffers.Dumps(options)
    )
    written = ol.export(ol.compare(ol.partition(ol.load(sketch.data))), tmp_path / "firmware")
    board = Board(written.folder, tmp_path)
    (status, log), (wrong, _) = (
        board.self_test(lambda outputs, _, row=row: outputs[0][0, row].fill(7)) for row in (-1, 0)
    )
    assert (status, wrong) == (0, 1) and check_log(written, log, monkeypatch) == 0


def test_vectors_whose_outputs_are_all_alike_are_a_warning(plan, tmp_path):
    (sample,) = plan.graph.inputs
    twice = np.stack([np.random.default_rng(0).integers(-128, 128, sample.shape, "int8")] * 2)
    written = ol.export(ol.compare(plan, ol.Dataset(twice)), tmp_path)
    assert len(np.unique(written.vectors.outputs)) > 1 and "never vary" in written.warnings[-1]


def test_a_plan_over_its_own_options_is_a_warning(plan, tmp_path):
    over = ol.partition(plan.graph, ol.target("ethos-u55-128", arena_cache_size=1024))
    ol.export(ol.compare(over), tmp_path)
    assert "over the arena_cache_size of 1,024 bytes" in (tmp_path / "README.md").read_text()


def test_a_budget_that_the_arena_s_margin_breaks_is_a_warning(plan, firmware, tmp_path):
    budgets = (ol.Budget(sram=firmware.arena_bytes - spare) for spare in (0, 1))
    fits, over = (ol.export(ol.compare(plan, budget=b), tmp_path / str(b.sram)) for b in budgets)
    assert not fits.warnings and f"comes to {firmware.arena_bytes:,} bytes" in fits.result.answer
    assert "1 more than the budget" in over.warnings[0] and over.warnings[0] in over.result.answer


@pytest.mark.parametrize(
    ("result_of", "said"),
    [
        (lambda plan: ol.compare(ol.inject(plan, 1, lambda y: y + 9)), "has not passed.*mismatch"),
        (lambda plan: ol.compare(plan, budget=ol.Budget(sram=100)), "has not passed.*more SRAM"),
        (lambda plan: ol.compare(ol.pack_io(plan)), "not one compiled file"),
        (lambda plan: ol.compare(ol.partition(plan.graph, "xnnpack")), "not one compiled file"),
        (
            lambda plan: ol.compare(ol.partition(ol.load(awkward("POW")))),
            r"Micro cannot run operator 2 \(POW",
        ),
        (
            lambda plan: ol.compare(plan, x := ol.examples.dataset(limit=2), outputs=ol.run(plan, x)),
            "recorded",
        ),
        (lambda plan: ol.check(ol.examples.model(), require_evidence="library"), "evidence"),
        (lambda plan: plan, "takes a result"),
    ],
)
def test_only_a_pass_that_can_run_on_a_board_is_exported(plan, result_of, said, tmp_path):
    with pytest.raises(ol.Error, match=said):
        ol.export(result_of(plan), tmp_path / "firmware")
    assert not any(tmp_path.iterdir())


def test_host_operators_that_were_not_tried_need_allow_unchecked(tmp_path, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    plan = ol.partition(ol.load(awkward()))
    with pytest.raises(ol.SetupError, match="not tried"):
        ol.export(ol.compare(plan), tmp_path)
    assert "not tried" in ol.export(ol.compare(plan, allow_unchecked=True), tmp_path).warnings[0]
    # The resolver has no method for it, which is known without trying.
    with pytest.raises(ol.UnsupportedError, match="has no 'POW'"):
        ol.export(ol.compare(ol.partition(ol.load(awkward("POW"))), allow_unchecked=True), tmp_path / "other")


def test_the_command_writes_only_a_new_folder_and_only_after_a_pass(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["export", str(ol.examples.model()), "--sram", "3K", "--out"]
    assert main([*arguments, "firmware"]) == 1 and not any(tmp_path.iterdir())
    assert main([*arguments, "firmware", "--fit", "--name", "Wake word", "--json", "result.json"]) == 0
    assert "Exported wake_word_vela.tflite" in capsys.readouterr().out
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for taken in ("firmware", "result.json", "result.json/inside"):
        assert main([*arguments, taken, "--fit"]) == 2
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
