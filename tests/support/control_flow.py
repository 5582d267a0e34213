"""Small models with loops and branches."""

import numpy as np
import onnx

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
