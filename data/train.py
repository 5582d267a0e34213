"""Trains the bundled model on scikit-learn's digits, and writes its files beside this script.

    python data/train.py

The network is small, so it is trained in plain NumPy: each layer's function returns its result and the
function that carries a gradient back through it.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import offloadlab as ol
from offloadlab import ops
from offloadlab.ops.registry import make_node

SEED, TEST_SAMPLES, EPOCHS, BATCH, LEARNING_RATE, SMOOTHING = 0, 500, 30, 32, 4e-3, 0.05

# Name, kind, shape of the weights (OHWI for convolutions), and whether a ReLU follows.
LAYERS = [
    ("stem", "conv", (16, 3, 3, 1), True),
    ("residual_conv1", "conv", (16, 3, 3, 16), True),
    ("residual_conv2", "conv", (16, 3, 3, 16), False),
    ("residual_add", "add", None, True),
    ("depthwise", "depthwise", (1, 3, 3, 16), True),
    ("pointwise", "conv", (32, 1, 1, 16), True),
    ("wide_pool", "pool", None, False),
    ("head_conv1", "conv", (32, 3, 3, 32), True),
    ("head_conv2", "conv", (32, 1, 1, 32), True),
    ("flatten", "flatten", None, False),
    ("hidden", "dense", (32, 128), True),
    ("logits", "dense", (10, 32), False),
]
SHORTCUT = "stem"
# NPUs refuse this stride with padding, which is what makes the model's partition worth looking at.
POOL_SIZE, POOL_STRIDE, POOL_PADDING = 5, 4, (0, 1)


def windows(x, size, stride, padding):
    """Every window of an NHWC batch, as (N, H, W, size, size, C). Zeros pad it."""
    padded = np.pad(x, [(0, 0), padding, padding, (0, 0)])
    found = np.moveaxis(sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride], 3, -1)

    def back(gradient):
        total, reach = np.zeros_like(padded), stride * found.shape[1]
        for i, j in np.ndindex(size, size):
            total[:, i : i + reach : stride, j : j + reach : stride] += gradient[:, :, :, i, j]
        inside = slice(padding[0], padding[0] + x.shape[1])
        return total[:, inside, inside]

    return found, back


def dense(x, w):
    return x @ w.T, lambda g: (g @ w, g.T @ x)


def conv(x, w):
    taps, scatter = windows(x, w.shape[1], 1, (w.shape[1] // 2,) * 2)
    y, back_dense = dense(taps.reshape(-1, w[0].size), w.reshape(len(w), -1))

    def back(g):
        by_taps, by_weights = back_dense(g.reshape(y.shape))
        return scatter(by_taps.reshape(taps.shape)), by_weights.reshape(w.shape)

    return y.reshape(*x.shape[:3], -1), back


def depthwise(x, w):
    taps, scatter = windows(x, w.shape[1], 1, (w.shape[1] // 2,) * 2)

    def back(g):
        return scatter(g[:, :, :, None, None] * w), np.einsum("nhwijc,nhwc->ijc", taps, g)[None]

    return np.einsum("nhwijc,ijc->nhwc", taps, w[0]), back


def pool(x, _):
    """It follows a ReLU, so the zeros that pad it never win."""
    taps, scatter = windows(x, POOL_SIZE, POOL_STRIDE, POOL_PADDING)
    peak = taps.max((3, 4), keepdims=True)
    return peak.squeeze((3, 4)), lambda g: (scatter(g[:, :, :, None, None] * (taps == peak)), None)


def flatten(x, _):
    return x.reshape(len(x), -1), lambda g: (g.reshape(x.shape), None)


def add(x, shortcut):
    return x + shortcut, lambda g: (g, g)


KINDS = {function.__name__: function for function in (conv, depthwise, dense, pool, flatten, add)}


def gradients(parameters, x, labels):
    """Of the cross-entropy against smoothed labels, by parameter."""
    results, backs = {}, {}
    for name, kind, shape, relu in LAYERS:
        x, backs[name] = KINDS[kind](x, results[SHORTCUT] if kind == "add" else parameters.get((name, "w")))
        x = x + parameters[name, "b"] if shape else x
        x = results[name] = np.maximum(x, 0) if relu else x
    powers = np.exp(x - x.max(1, keepdims=True))
    wanted = np.eye(10, dtype=np.float32)[labels] * (1 - SMOOTHING) + SMOOTHING / 10
    g, found, by_shortcut = (powers / powers.sum(1, keepdims=True) - wanted) / len(x), {}, 0
    for name, kind, shape, relu in reversed(LAYERS):
        g = g + by_shortcut if name == SHORTCUT else g
        g = g * (results[name] > 0) if relu else g
        by_bias = g.reshape(-1, g.shape[-1]).sum(0)
        g, by_second = backs[name](g)
        if shape:
            found |= {(name, "w"): by_second, (name, "b"): by_bias}
        elif kind == "add":
            by_shortcut = by_second
    return found


def initial_parameters(rng):
    parameters = {}
    for name, kind, shape, _ in LAYERS:
        if shape:
            channels = shape[-1] if kind == "depthwise" else shape[0]
            spread = np.sqrt(2 * channels / np.prod(shape))
            parameters[name, "w"] = rng.normal(0, spread, shape).astype(np.float32)
            parameters[name, "b"] = np.zeros(channels, np.float32)
    return parameters


def train(images, labels, rng, epochs=EPOCHS):
    """Adam, with a learning rate that falls to 0 along a cosine."""
    parameters = initial_parameters(rng)
    mean, square = dict.fromkeys(parameters, 0), dict.fromkeys(parameters, 0)
    orders = (rng.permutation(len(images)) for _ in range(epochs))
    batches = [batch for order in orders for batch in np.array_split(order, len(images) // BATCH)]
    for step, batch in enumerate(batches, 1):
        rate = LEARNING_RATE * float(1 + np.cos(np.pi * step / len(batches))) / 2
        for key, gradient in gradients(parameters, images[batch], labels[batch]).items():
            mean[key] = 0.9 * mean[key] + 0.1 * gradient
            square[key] = 0.999 * square[key] + 0.001 * gradient**2
            size = np.sqrt(square[key] / (1 - 0.999**step)) + 1e-8
            parameters[key] -= rate * mean[key] / (1 - 0.9**step) / size
    return parameters


def named(value, name):
    node = value.made_by
    return make_node(node.op, node.inputs, node.attrs, names=[name]).output


def as_graph(parameters, layout):
    """The trained network: NHWC as TFLite has it, or NCHW as ONNX does."""
    nchw = layout == "NCHW"
    x = ol.input("image", (1, 1, 8, 8) if nchw else (1, 8, 8, 1))
    results, flattened = {}, None
    for name, kind, shape, relu in LAYERS:
        activation = "relu" if relu else "none"
        if shape:
            w, kernel_layout = parameters[name, "w"], "IHWO" if kind == "depthwise" else "OHWI"
            if nchw and kind != "dense":
                w, kernel_layout = w.transpose([kernel_layout.index(axis) for axis in "OIHW"]), "OIHW"
            elif nchw and x is results["flatten"]:
                w = w.reshape(len(w), -1, flattened.shape[1]).swapaxes(1, 2).reshape(w.shape)
            w = ol.constant(w, name=f"{name}_weights")
            bias = ol.constant(parameters[name, "b"], name=f"{name}_bias")
        if kind == "dense":
            y = ops.dense(x, w, bias, activation=activation)
        elif kind == "add":
            y = ops.add(x, results[SHORTCUT], activation=activation)
        elif kind == "pool":
            y = ops.max_pool2d(x, POOL_SIZE, strides=POOL_STRIDE, padding="same", layout=layout)
        elif kind == "flatten":
            y, flattened = ops.reshape(x, (1, -1)), x
        else:
            options = {"layout": layout, "kernel_layout": kernel_layout, "activation": activation}
            y = ops.conv2d(
                x, w, bias, padding="same", groups=shape[-1] if kind == "depthwise" else 1, **options
            )
        x = results[name] = named(y, name)
    return ol.graph(named(ops.softmax(x), "probabilities"))


def main(folder):
    rng = np.random.default_rng(SEED)
    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target.astype(np.uint8)
    test, training = np.split(rng.permutation(len(images)), [TEST_SAMPLES])
    parameters = train(images[training], labels[training], rng)

    original = as_graph(parameters, "NHWC")
    models = {
        "digits_float32.tflite": original,
        "digits_int8.tflite": ol.quantize(original, images[training]),
        "digits_float32.onnx": as_graph(parameters, "NCHW"),
    }
    np.savez_compressed(folder / "digits_test.npz", image=images[test], labels=labels[test])
    for name, graph in models.items():
        ol.save(graph, folder / name)
        saved = ol.load(folder / name)
        answers = [ol.run(saved, sample)[0].argmax() for sample in ol.Dataset(images[test]).samples(saved)]
        print(f"{name}: {np.mean(answers == labels[test]):.1%} of {len(test)} test digits")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
