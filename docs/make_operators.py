"""Writes docs/operators.md from the code's own tables: `python docs/make_operators.py`."""

import inspect
import textwrap
from pathlib import Path

from offloadlab import ops
from offloadlab.formats.onnx.operators.registry import OPERATORS as ONNX
from offloadlab.formats.tflite.operators.registry import OPERATORS as TFLITE

PAGE = Path(__file__).with_name("operators.md")
TEMPLATE = """\
# Operators

Written by `python docs/make_operators.py`.

The reference has NumPy kernels for these operators. Any other, and any variant of these that has no
kernel, is still drawn, partitioned and written back. It runs on its file's own runtime, which the table
says, and is an error with `fallback=False`.

## TFLite ({tflite_count})

{tflite}

## ONNX ({onnx_count})

{onnx}

## Builder

In `offloadlab.ops`. Each gives one value; `split` gives several, and `call` as many as its graph has outputs.
Where a function has `scale` and `zero_point`, they quantize its result. Of the functions of `a` and `b`, only
`add`, `subtract`, `multiply` and `divide` take an `activation` other than 'none'.

| Function | Arguments |
|---|---|
{builder}
"""


def names(table):
    return textwrap.fill(", ".join(sorted(table)), 110)


def arguments(function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


def page():
    return TEMPLATE.format(
        tflite_count=len(TFLITE),
        tflite=names(TFLITE),
        onnx_count=len(ONNX),
        onnx=names(ONNX),
        builder="\n".join(f"| `{name}` | `{arguments(getattr(ops, name))}` |" for name in ops.__all__),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
