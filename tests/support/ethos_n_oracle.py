"""Queries that Arm's Ethos-N support library has answered, as graphs."""

import numpy as np

import offloadlab as ol
from offloadlab import ops

# The operators that TVM 0.8 never put to the library.
NEWER = {"conv2d_transpose", "leaky_relu", "requantize", "tanh", "mean", "resize"}


def reaches_library(query, driver):
    """Whether the first stage, which the queries bypass, lets this one through."""
    if driver == "25.03":
        return True
    tensors = [query[key] for key in ("input", "input2", "weights") if key in query]
    if query["op"] in NEWER | {"reshape"} or any(tensor["dtype"] == "int8" for tensor in tensors):
        return False
    if query["op"] != "concatenate":
        return True
    (low, high), (other_low, other_high) = (
        [tensor["scale"] * (end - tensor["zero_point"]) for end in (0, 255)] for tensor in tensors
    )
    return (low - other_low) * (high - other_high) <= 0


def graph_of(query):
    """Raises ol.Error for a query that has no meaning."""
    op, x, output = query["op"], _input("x", query["input"]), query.get("output", {})
    match op:
        case "conv2d" | "depthwise_conv2d" | "conv2d_transpose" | "fully_connected":
            y = _product(query, x)
        case "max_pool2d" | "avg_pool2d":
            y = getattr(ops, op)(x, query["pool_size"], strides=query["strides"], padding=query["padding"])
        case "relu":
            y = ops.clip(x, query["min"], query["max"])
        case "leaky_relu":
            y = ops.leaky_relu(x, query["alpha"], **output)
        case "requantize":
            y = ops.requantize(x, dtype=x.dtype, **output)
        case "sigmoid" | "tanh":
            y = getattr(ops, op)(x)
        case "mean":
            y = ops.mean(x, (1, 2), keep_dims=True)
        case "add":
            y = ops.add(x, _input("x2", query["input2"]), **output)
        case "concatenate":
            y = ops.concatenate(x, _input("x2", query["input2"]), axis=query["axis"], **output)
        case "split":
            y = ops.split(x, query["sizes"], query["axis"])
        case "reshape":
            y = ops.reshape(x, query["new_shape"])
        case "depth_to_space":
            y = ops.depth_to_space(x, query["block_size"])
        case "resize":
            y = ops.resize(x, query["size"])
    return ol.graph(y)


def _input(name, tensor):
    return ol.input(
        name, tensor["shape"], tensor["dtype"], scale=tensor["scale"], zero_point=tensor["zero_point"]
    )


def _product(query, x):
    op, tensor = query["op"], query["weights"]
    height, width, inputs, outputs = tensor["shape"]
    shape, options = (height, width, inputs, outputs), {"kernel_layout": "HWIO"}
    if op == "depthwise_conv2d":
        shape, options = (height, width, inputs * outputs, 1), {"kernel_layout": "HWOI", "groups": inputs}
    elif op == "fully_connected":
        shape = (outputs, inputs)
    stored = np.random.default_rng(0).integers(0, 256, shape).astype(tensor["dtype"])
    weights = ol.constant(stored, scale=tensor["scale"], zero_point=tensor["zero_point"])
    if op == "fully_connected":
        y = ops.dense(x, weights)
    else:
        convolve = ops.conv2d_transpose if op == "conv2d_transpose" else ops.conv2d
        y = convolve(x, weights, strides=query["strides"], padding=query["padding"], **options)
    y = ops.bias_add(y, np.arange(y.shape[-1]))
    return ops.requantize(y, dtype=x.dtype, **query["output"])
