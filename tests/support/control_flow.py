"""Small models with loops and branches."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_files import Sketch, pack, unpack

_HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'


def onnx_model(text):
    return onnx.parser.parse_model(_HEADER + text).SerializeToString()


BRANCHES = onnx_model("""
g (float[2, 4] x, int64 rate) => (float[2, 4] y) <int64 wanted = {16000}> {
    is_wanted = Equal(rate, wanted)
    y = If(is_wanted) <
        then_branch = high () => (float[2, 4] a) { s = Sin(x) a = Mul(s, x) },
        else_branch = low () => (float[2, 4] b) { b = Tanh(x) }
    >
}""")

LOOP = onnx_model("""
g (float[4] x) => (float[4] last, float[3, 4] all) <int64 three = {3}> {
    last, all = Loop(three, , x)
    <body = step (int64 i, bool go, float[4] h) => (bool on, float[4] n, float[4] r) {
        on = Identity(go)
        number = Cast<to = 1>(i)
        t = Tanh(h)
        n = Add(t, number)
        r = Mul(n, x)
    }>
}""")

LOOP_UNTIL = onnx_model("""
g (float[4] x) => (float[4] last, float[?] sums) <bool yes = {1}, float most = {40}> {
    start = Exp(x)
    last, sums = Loop(, yes, start)
    <body = grow (int64 i, bool go, float[4] h) => (bool on, float[4] n, float s) {
        n = Add(h, h)
        s = ReduceSum<keepdims = 0>(n)
        on = Less(s, most)
    }>
}""")

SCAN = onnx_model("""
g (float[4] first, float[4, 5] x) => (float[4] last, float[4, 5] all) {
    last, all = Scan(first, x) <
        num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
        body = cell (float[4] h, float[4] row) => (float[4] n, float[4] r) {
            s = Add(h, row) n = Tanh(s) r = Neg(n)
        }
    >
}""")

BRANCH_IN_LOOP = onnx_model("""
g (float[4] x) => (float[4] last) <int64 four = {4}, int64 two = {2}> {
    last = Loop(four, , x) <body = step (int64 i, bool go, float[4] h) => (bool on, float[4] n) {
        on = Identity(go)
        is_early = Less(i, two)
        n = If(is_early) <
            then_branch = early () => (float[4] a) { a = Add(h, x) },
            else_branch = late () => (float[4] b) { b = Sin(h) }
        >
    }>
}""")


def branch_by_shape():
    """As torch exports an LSTM: an If on a shape, inside branches of which only one fits a given length."""

    def branch(name, window):
        weights = np.random.default_rng(window).uniform(-1, 1, (3, 4 * window + 8 * 4 + 8 * 2))
        sizes = {f"k[4, 1, {window}]": 4 * window, "w[1, 8, 4]": 32, "r[1, 8, 2]": 16}
        stored = ", ".join(
            f"float{shape[1:]} {name}_{shape[0]} = {{{', '.join(f'{w:.3f}' for w in row[:size])}}}"
            for (shape, size), row in zip(sizes.items(), weights, strict=True)
        )
        return f"""{name} () => (float[?, ?, ?, ?] {name}_y) <{stored}> {{
            {name}_c = Conv<strides = [{window}]>(x, {name}_k)
            {name}_s = Shape<start = 2>({name}_c)
            {name}_one = Equal({name}_s, ones)
            {name}_f = If({name}_one) <
                then_branch = {name}_squeeze () => ({name}_a) {{ {name}_a = Squeeze({name}_c, twos) }},
                else_branch = {name}_keep () => ({name}_b) {{ {name}_b = Identity({name}_c) }}
            >
            {name}_u = Unsqueeze({name}_f, zeros)
            {name}_y = LSTM<hidden_size = 2>({name}_u, {name}_w, {name}_r)
        }}"""

    return onnx_model(f"""
    g (float[1, 1, n] x, int64 rate) => (float[?, ?, ?, ?] y)
    <int64 wanted = {{16000}}, int64[1] zeros = {{0}}, int64[1] ones = {{1}}, int64[1] twos = {{2}}> {{
        is_wanted = Equal(rate, wanted)
        y = If(is_wanted) <then_branch = {branch("wide", 16)}, else_branch = {branch("narrow", 8)}>
    }}""")


ROW = (1, 8)


def _int8(make, shape=ROW):
    return make(shape, "int8", 0.05)


def _dense(sketch, x, make, seed=0):
    rng = np.random.default_rng(seed)
    weights = sketch.constant(rng.integers(-127, 128, (8, 8)), "int8", scale=0.004)
    bias = sketch.constant(rng.integers(-99, 99, 8), scale=0.05 * 0.004)
    sketch.operator("FULLY_CONNECTED", [x, weights, bias], [y := _int8(make)], "FullyConnected")
    return y


def _start(sketch, name):
    sketch.start_subgraph()
    sketch.graph.name = name


def while_model(times=3, seed=1, faulty=False, npu_outside=True, skip=False, through=False):
    """A dense layer, then a loop around another and a sum. With `skip`, the first result outlives the loop.

    With `through`, it does so as an operand and result of the loop.
    The `faulty` one has a SUM over two axes, of which Vela sums only the first.
    """
    s = Sketch()
    x = _int8(s.input)
    first = _dense(s, x, s.tensor) if npu_outside else x
    results = [s.tensor((), "int32"), _int8(s.tensor if skip else s.output)]
    results += [_int8(s.tensor)] if through else []
    operands = [s.constant(0), first, first][: len(results)]
    s.operator("WHILE", operands, results, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    if skip:
        s.operator("SUB", [results[1], results[2] if through else first], [_int8(s.output)], "Sub")
    _start(s, "cond")
    counter, *_ = s.input((), "int32"), *(_int8(s.input) for _ in results[1:])
    s.operator("LESS", [counter, s.constant(times)], [s.output((), "bool")])
    _start(s, "body")
    counter, h, *kept = s.input((), "int32"), *(_int8(s.input) for _ in results[1:])
    s.operator("ADD", [counter, s.constant(1)], [s.output((), "int32")], "Add")
    y = _dense(s, h, s.tensor, seed)
    if faulty:
        s.operator("RESHAPE", [y, s.constant([1, 2, 4, 1])], [cube := _int8(s.tensor, (1, 2, 4, 1))])
        s.operator("SUM", [cube, s.constant([1, 2])], [y := s.tensor((1, 1), "int8", 0.1)], "Reducer")
    s.operator("ADD", [y, h], [_int8(s.output)], "Add")
    s.graph.outputs += kept
    return s.data


def if_model():
    """A mode of 1234 chooses between a dense layer and a table."""
    s = Sketch()
    mode, x = s.input((1,), "int32", name="mode"), _int8(s.input)
    s.operator("EQUAL", [mode, s.constant([1234])], [flag := s.tensor((1,), "bool")])
    given = [flag, _dense(s, x, s.tensor)]
    s.operator("IF", given, [_int8(s.output)], "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    s.start_subgraph()
    _dense(s, _int8(s.input), s.output, 1)
    s.start_subgraph()
    s.operator("LEAKY_RELU", [_int8(s.input)], [_int8(s.output)], "LeakyRelu", alpha=0.25)
    return s.data


def with_signatures(**models):
    """One file in which each of those models is a signature, with subgraphs of its own."""
    whole = Sketch().model
    whole.subgraphs, whole.signatureDefs = [], []
    for name, data in models.items():
        model, first = unpack(data), len(whole.subgraphs)
        for subgraph in model.subgraphs:
            for tensor in subgraph.tensors:
                tensor.buffer += len(whole.buffers) * bool(tensor.buffer)
            for operator in subgraph.operators:
                operator.opcodeIndex += len(whole.operatorCodes)
                for key, value in vars(operator.builtinOptions or schema.AbsOptionsT()).items():
                    setattr(operator.builtinOptions, key, value + first if "Subgraph" in key else value)
        ends = (model.subgraphs[0].inputs, model.subgraphs[0].outputs)
        maps = ([schema.TensorMapT(f"end{place}", index) for place, index in enumerate(end)] for end in ends)
        whole.signatureDefs.append(schema.SignatureDefT(*maps, name, first))
        whole.subgraphs += model.subgraphs
        whole.buffers += model.buffers
        whole.operatorCodes += model.operatorCodes
    return pack(whole)
