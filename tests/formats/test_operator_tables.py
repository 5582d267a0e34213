"""The registrations of both formats name only operators that exist, on both sides."""

import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from offloadlab import ops
from offloadlab.formats.onnx.conversion import CONVERTERS
from offloadlab.formats.onnx.operators import registry as onnx_registry
from offloadlab.formats.tflite.operators import registry as tflite_registry
from offloadlab.formats.tflite.vocabulary import OPERATORS


@pytest.mark.parametrize("registry", [tflite_registry, onnx_registry])
def test_our_side(registry):
    named = {*registry.WRITERS, *(known.op for known in registry.OPERATORS.values() if known.op)}
    # A shape is always folded at load, so it needs no kernel.
    assert [op for op in named - {"shape"} if not ops.is_known(op)] == []


def test_the_files_side_under_the_import_paths_of_the_first_release():
    assert "CONV_2D" in OPERATORS and "Conv" in CONVERTERS
    assert [name for name in OPERATORS if not hasattr(schema.BuiltinOperator, name)] == []
    assert [name for name in CONVERTERS if "." not in name and not onnx.defs.has(name)] == []
