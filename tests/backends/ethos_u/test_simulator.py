"""The simulator on hand-assembled streams, and on Vela's streams after damage."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator import kernels, u55, u85
from offloadlab.backends.ethos_u.simulator.executor import Simulator
from offloadlab.backends.ethos_u.simulator.operations import Convolution
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.simulator.rounding import rescaler
from offloadlab.backends.ethos_u.vela import worker
from offloadlab.tools.conformance import models
from tests.support.oracles import litert_outputs, random_inputs
from tests.support.vela_command import first_stream, with_changed_command, with_flipped_constant

U55_128, U85_256 = 0x1807, 0x20000008


def assemble(commands, configuration=U55_128):
    words, known = [], (u85 if configuration == U85_256 else u55).ARCHITECTURE.commands
    opcodes = {name: opcode for opcode, name in known.items()}
    for name, value in commands.items():
        opcode = opcodes.get(name, name)
        words += (
            [opcode | value >> 32 << 16, value & 0xFFFFFFFF] if opcode & 0x4000 else [opcode | value << 16]
        )
    return b"COP1" + struct.pack(f"<{len(words) + 4}I", 1, configuration, 0, 2 | len(words) << 16, *words)


def copy_of_4x4(**changes):
    """A 1×1 average pool of int8, from the start of the arena to offset 64."""
    commands = {"OFM_HEIGHT_M1": 3, "OFM_WIDTH_M1": 3, "OFM_SCALE": 1, "OFM_BASE0": 64}
    commands |= {"IFM_PRECISION": 1, "OFM_PRECISION": 0x101, "ACTIVATION_MIN": 0xFF80, "ACTIVATION_MAX": 127}
    for role in ("IFM", "OFM"):
        fields = {"REGION": 1, "WIDTH0_M1": 3, "HEIGHT0_M1": 3, "STRIDE_Y": 4, "STRIDE_X": 1}
        commands |= {f"{role}_{field}": value for field, value in fields.items()}
    return commands | changes | {"POOL": changes.get("POOL", 1), "STOP": 0}


def on_u85(command="POOL", parameter=3, **changes):
    """The same copy, unless `command` is another operation."""
    registers = copy_of_4x4(**changes)
    del registers["POOL"], registers["STOP"]
    return assemble(registers | {command: parameter, "STOP": 0}, U85_256)


def execute(payload, tap=None):
    arena = np.arange(80, dtype=np.uint8)
    Simulator(payload, {0: np.frombuffer(bytes(80), np.uint8), 1: arena}, worker.decompress).run(tap)
    return arena[64:].reshape(4, 4).tolist()


def test_a_feature_map_is_gathered_from_four_tiles():
    tiles = {"IFM_WIDTH0_M1": 0, "IFM_HEIGHT0_M1": 0, "IFM_HEIGHT1_M1": 2}
    bases = {"IFM_BASE0": 0, "IFM_BASE1": 10, "IFM_BASE2": 30, "IFM_BASE3": 50}
    assert execute(assemble(copy_of_4x4(**tiles, **bases))) == [
        [0, 10, 11, 12],
        [30, 14, 15, 16],
        [34, 18, 19, 20],
        [38, 50, 51, 52],
    ]


def test_a_negative_stride_reverses():
    result = execute(assemble(copy_of_4x4(OFM_BASE0=67, OFM_STRIDE_X=0xFFFFFFFF)))
    assert result == np.arange(16).reshape(4, 4)[:, ::-1].tolist()


def test_the_tap_sees_what_each_operation_writes():
    seen = []
    result = execute(
        assemble(copy_of_4x4(OFM_ZERO_POINT=5)), lambda op, written: seen.append((op.name, written))
    )
    assert [(name, written[..., 0].tolist()) for name, written in seen] == [("AVERAGE_POOL", result)]
    assert result[0] == [5, 6, 7, 8]


def test_a_u85_transposes_and_reverses_what_it_stores():
    numbers = np.arange(16).reshape(4, 4)
    assert execute(on_u85(OFM_PRECISION=0x101 | 1 << 11)) == numbers.T.tolist()
    assert execute(on_u85(OFM_PRECISION=0x101 | 1 << 9)) == numbers[::-1].tolist()


def test_a_u85_without_its_clamp_wraps_around():
    assert execute(on_u85(OFM_SCALE=100))[0] == [0, 100, 127, 127]
    assert execute(on_u85(OFM_SCALE=100, ACTIVATION=0x1000))[0] == [0, 100, 200, 300 - 256]


def test_an_index_out_of_range_is_an_error():
    gather = {"DMA0_SRC_REGION": 0x801, "DMA0_DST_REGION": 1, "DMA0_DST": 64, "DMA0_LEN": 4}
    gather |= {"DMA0_SRC": 8, "DMA0_SRC_STRIDE0": 4, "DMA0_IDX_MAX": 3}
    assert execute(on_u85("DMA_START", 0, **gather))[0] == [8, 9, 10, 11]
    with pytest.raises(ol.Error, match=r"DMA at offset .* index 50462976 is not between 0 and 3"):
        execute(on_u85("DMA_START", 0, **gather, DMA0_IDX_REGION=1))


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (assemble({0x3FF: 0, "STOP": 0}), "Unknown command 0x03ff at offset 0x0"),
        (assemble({"IFM_REGION": 1}), "without STOP"),
        (assemble({"STOP": 0}, configuration=0x30000007), "names no Ethos-U55, U65 or U85"),
        (assemble({"STOP": 0}, configuration=0x1803), "names no Ethos-U55"),
        (b"junk" * 4, "starts with COP1"),
        (b"COP1", "no command stream"),
        (assemble(copy_of_4x4(POOL=7)), "POOL at offset .* pooling mode 7"),
        (assemble(copy_of_4x4(OFM_PRECISION=0x4101)), "rounding mode 1"),
        (assemble(copy_of_4x4(IFM_UPSCALE=3)), "upscaling mode 3"),
        (assemble(copy_of_4x4(ACTIVATION=4)), "built-in sigmoid only for int16"),
        (assemble(copy_of_4x4(ACTIVATION=9)), "activation function 9"),
        (assemble(copy_of_4x4(OFM_BASE0=70)), "0x46 to 0x56 are out of range: arena has 0x50"),
        (assemble(copy_of_4x4(IFM_REGION=5)), "region 5"),
        (assemble(copy_of_4x4(OFM_REGION=0)), "read-only"),
        (assemble({"DMA0_SRC_REGION": 0x200, "DMA_START": 0, "STOP": 0}), "DMA stride mode 1"),
        (assemble({0x123: 0, "STOP": 0}, U85_256), "Unknown command 0x0123"),
        (on_u85("BRANCH", 0), "BRANCH at offset .* does not follow branches"),
        (on_u85("POOL", 8), "pooling mode 8"),
        (on_u85("ELEMENTWISE", 12), "elementwise mode 12"),
        (on_u85("ELEMENTWISE", 11, IFM2_BROADCAST=8), "DIV at offset .* divides by zero"),
        (on_u85("ELEMENTWISE", 6, IFM_BROADCAST=9), "IFM broadcast mode 9"),
        (on_u85("RESIZE", 1), "resize mode 1"),
        (on_u85("CONV", 1, KERNEL_WIDTH_M1=1), "weights from IFM2 only for a 1×1 kernel"),
        (on_u85(IFM_PRECISION=0x4001), "IFM storage 1"),
        (on_u85(IFM_PRECISION=0x8001), "from the chain 1, where no operation has left those"),
        (on_u85(ACC_FORMAT=0x10), "from the accumulators, where no operation has left those"),
        (on_u85(ACC_FORMAT=0x30), "accumulator input 3"),
        (on_u85(ACTIVATION=31), "activation function 31"),
        (on_u85(ACTIVATION=9), "its table gives int32, but its result is int8"),
        (on_u85(OFM_SCALE=6 << 45), "rounding mode 6"),
        (on_u85(OFM_PRECISION=0x101 | 4 << 11), "transposition 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_executed_is_named(payload, message):
    with pytest.raises(ol.Error, match=message):
        execute(payload)


@given(st.integers(-(2**39), 2**39), st.integers(0, 2**32 - 1), st.integers(16, 63))
def test_natural_rounding_is_exact_beyond_64_bits(value, multiplier, shift):
    expected = math.floor(Fraction(value * multiplier, 2**shift) + Fraction(1, 2))
    assert rescaler(multiplier, shift, "natural")(np.array([value])).tolist() == [expected]


@given(st.integers(2**30, 2**31 - 1) | st.just(2**30), st.integers(31, 42))
def test_double_rounding_is_tflite_s_two_steps(multiplier, shift):
    values = np.arange(-3000, 3000)
    high = (values * multiplier + 2**30) >> 31
    expected = np.sign(high) * ((np.abs(high) + (1 << shift - 31 >> 1)) >> shift - 31)
    np.testing.assert_array_equal(rescaler(multiplier, shift, "double")(values), expected)


ROUNDINGS = {
    "natural": lambda x: math.floor(x + Fraction(1, 2)),
    "symmetric": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "toward zero": math.trunc,
    "floor": math.floor,
}


@given(st.sampled_from(list(ROUNDINGS)), st.integers(0, 9), st.integers(0, 63))
def test_single_roundings_are_those_of_fractions(rounding, multiplier, shift):
    expected = [ROUNDINGS[rounding](Fraction(value * multiplier, 2**shift)) for value in range(-40, 40)]
    assert rescaler(multiplier, shift, rounding)(np.arange(-40, 40)).tolist() == expected


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_the_size_of_a_band_changes_nothing(accelerator, monkeypatch):
    monkeypatch.setattr(kernels, "_BAND_RESULTS", 1)
    layers = [models.conv, models.depthwise, models.transpose_conv, models.pool]
    for seed, layer in enumerate([*layers, models.resize, models.binary] * 2):
        graph = ol.load(models.random_model(seed, [layer]))
        inputs = random_inputs(graph)
        (found,) = ol.run(ol.partition(graph, accelerator), inputs)
        np.testing.assert_array_equal(found, litert_outputs(graph.origin.data, inputs)[0])


@pytest.fixture(scope="module", params=["ethos-u55-128", "ethos-u85-512"])
def small(request):
    """A compiled model without a clamp or softmax to hide behind, its input and its result."""
    net = models.Net(seed=1)
    net.activation = lambda: 0
    y = models.conv(net, net.input((1, 8, 8, 8)), (3, 3), (1, 1), models.SAME, (1, 1))
    arguments = [f"--accelerator-config={request.param}", "--memory-mode=Sram_Only"]
    data = worker.compile_model(net.finish(y), arguments, None, {}).model
    inputs = random_inputs(ol.load(data))
    return data, inputs, ol.run(ol.load(data), inputs)[0]


def outcome(data, inputs, good):
    try:
        return "same" if np.array_equal(ol.run(ol.load(data), inputs)[0], good) else "changed"
    except ol.Error:
        return "error"


def test_a_corrupted_weight_byte_changes_the_result_or_is_an_error(small):
    data, inputs, good = small
    operations = read_payload(compiled.payload(first_stream(data))).operations()
    convolution = next(operation for operation in operations if isinstance(operation, Convolution))
    (weights, *_), (scales,) = convolution.weights, convolution.scales.streams
    addresses = [
        *range(weights.address, weights.address + weights.length - 32, weights.length // 12),
        scales.address + 1,
    ]
    outcomes = {outcome(with_flipped_constant(data, address), inputs, good) for address in addresses}
    assert outcomes == {"changed", "error"}
    assert outcome(data, inputs, good) == "same"


@pytest.mark.parametrize(
    "register",
    [
        "IFM_ZERO_POINT",
        "OFM_ZERO_POINT",
        "IFM_PAD_TOP",
        "IFM_BASE0",
        "OFM_STRIDE_Y",
        "SCALE_BASE",
        "KERNEL_STRIDE",
    ],
)
def test_a_corrupted_register_changes_the_result_or_is_an_error(small, register):
    data, inputs, good = small
    bit = 1 if "BASE" in register or register == "OFM_STRIDE_Y" else 1 << 16
    assert outcome(with_changed_command(data, register, lambda word: word ^ bit), inputs, good) != "same"


@given(st.data())
def test_no_damage_to_a_stream_escapes_as_another_exception(small, choices):
    data, inputs, good = small
    payload = compiled.payload(first_stream(data))
    for _ in range(5):
        damaged = bytearray(data)
        position = data.index(payload) + choices.draw(st.integers(0, len(payload) - 1))
        damaged[position] ^= 1 << choices.draw(st.integers(0, 7))
        assert outcome(bytes(damaged), inputs, good) in ("same", "changed", "error")


def test_the_disassembly_lists_each_operation_under_its_source_operator():
    net = models.Net()
    y = models.pool(net, net.input((1, 8, 8, 4)), "MAX_POOL_2D", (3, 3), (2, 2), models.SAME)
    plan = ol.partition(ol.load(net.finish(models.softmax(net, y))), "ethos-u55-128")
    listing = plan.regions[0].artifact
    title, heading, first, *_ = str(listing).splitlines()
    assert title.startswith(f"ethos-u55-128 command stream: {len(listing.lines)} operations")
    assert heading == "operator 0 (MAX_POOL_2D):"
    assert all(part in first for part in ("MAX_POOL", "int8[8×8×4]", "int8[4×4×4]", "3×3, stride 2, padded"))
    assert {line.operator for line in listing.lines[1:]} == {"operator 1 (SOFTMAX)"}
    assert listing.commands().splitlines()[-1].split()[1] == "STOP"
