"""Converts a model to TFLite's operators, layout and quantization."""

from collections.abc import Iterator
from dataclasses import replace

from offloadlab import formats
from offloadlab.base.errors import InputError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.datasets.conversion import hides_layout
from offloadlab.ir import Graph, Origin, missing_weights
from offloadlab.ir.rewrite import with_pairs_of
from offloadlab.passes import decompositions, equivalents, layout, movement
from offloadlab.passes.conversion import integers, windows
from offloadlab.passes.conversion.curves import with_curves
from offloadlab.passes.conversion.dtypes import retyped
from offloadlab.passes.conversion.folding import folded
from offloadlab.passes.conversion.interface import with_channels_last_inputs
from offloadlab.passes.conversion.naming import named_after
from offloadlab.passes.conversion.preparation import flattened
from offloadlab.passes.conversion.refusals import check_all_convert, why_not
from offloadlab.passes.conversion.shapes import other_shapes
from offloadlab.passes.edits import Edit, exhaustively
from offloadlab.passes.expansion import expanded
from offloadlab.passes.quantization import spec

SOURCES = (formats.ONNX,)
"""The formats whose models are converted."""


def convert(graph: Graph, format: str, keep_layout: bool = False) -> Graph:
    """Convert an ONNX model to TFLite, with the channels last. A quantized one keeps its scales.

    Batch norms, biases and activations are fused into their layers. A quantized model's inputs and outputs
    become its integers. Outputs keep their shapes. `origin.notes` of the new graph says what changed.

    Args:
        graph: A float, QDQ or QLinear model, or a built graph. A TFLite model is returned as it is.
        format: "tflite".
        keep_layout: Whether inputs keep their shapes too. By default, an image or a sequence whose channels
            come first gets them last, which spares a transpose.

    Returns:
        The new graph. Its operators have the indices, types and names that they have in the ONNX file, and
        its tensors their names. If any cannot be converted, the error lists them all.

    Example:
        >>> source = ol.load(ol.examples.model("onnx"))
        >>> converted = ol.convert(source, "tflite")
        >>> source.inputs[0].shape, converted.inputs[0].shape
        ((1, 1, 8, 8), (1, 8, 8, 1))
        >>> ol.compare(converted, ol.examples.dataset(limit=10), original=source).passed
        True
    """
    if not isinstance(graph, Graph):
        raise InputError(f"ol.convert takes a graph (from ol.load or ol.graph), not {type(graph).__name__}.")
    if not isinstance(format, str) or format.lower() != formats.TFLITE.name:
        raise InputError(f'Models are converted to "tflite" only, not to {format!r}.')
    if formats.of(graph) is formats.TFLITE:
        return graph
    if graph.origin.format in formats.FORMATS and formats.of(graph) not in SOURCES:
        raise UnsupportedError(f"Only ONNX models are converted, and this one is {formats.of(graph).title}.")
    if missing := missing_weights([*graph.consumers, *graph.outputs]):
        raise UnsupportedError(f"The model cannot be converted without its weights: {missing.rstrip('.')}.")
    new = _in_tflite_operators(retyped(flattened(graph)))
    new, moved = (new, ()) if keep_layout else with_channels_last_inputs(new)
    new = _channels_last(new)
    check_all_convert(new, graph)
    name = graph.origin.name
    named = named_after(
        new,
        graph,
        Origin(formats.TFLITE.name, name, channels_moved=moved, converted_from=name or "another format"),
    )
    notes = (*_notes(named, graph), *new.origin.notes, *graph.origin.notes)
    return with_pairs_of(graph, replace(named, origin=replace(named.origin, notes=notes)))


def _in_tflite_operators(graph: Graph) -> Graph:
    graph = expanded(graph, decompositions.simpler_arithmetic, windows.global_mean, other_shapes)
    graph = expanded(with_curves(graph), decompositions.spelled_out, windows.resampled, other_shapes)
    graph = integers.on_integers(layout.fold_pads(folded(graph)))
    graph = expanded(
        integers.with_symmetric_weights(graph), integers.with_own_scales, windows.plain_transposed
    )
    return integers.with_integer_ends(graph)


def _channels_last(graph: Graph) -> Graph:
    graph = layout.channels_last(exhaustively(graph, _undone_reshapes))
    graph = expanded(graph, windows.in_two_dimensions, windows.blocks_by_position)
    graph = movement.simplify_movement(movement.fold_into_weights(graph))
    return exhaustively(graph, _without_gathers, _writable_forms)


def _undone_reshapes(graph: Graph) -> Iterator[Edit]:
    """They would hide from the layout pass that what stands on both sides has the same axes."""
    for node in (node for node in graph.nodes if node.op == "reshape" and node.output not in graph.outputs):
        first = graph.producer.get(x := node.input(0))
        for source in (x, first.input(0)) if first and first.op == "reshape" else (x,):
            if source.type == node.output.type:
                yield Edit((node,), {node.output: source}, "nothing", "a reshape moves no value")


def _without_gathers(graph: Graph) -> Iterator[Edit]:
    """Few accelerators gather, so fixed places are better taken by slices."""
    for chain in movement.chains(graph, lambda node: node.op.startswith("gather")):
        if edit := chain.edit(("view", "pieces")):
            yield edit


def _writable_forms(graph: Graph) -> Iterator[Edit]:
    for node in filter(why_not, graph.nodes):
        forms = equivalents.other_forms(graph, node)
        if edit := next((e for e in forms if not any(map(why_not, e.new_nodes(graph)))), None):
            yield edit


def _notes(graph: Graph, source: Graph) -> Iterator[str]:
    was = formats.of(source)
    yield f"Converted {f'from {was.title} ' * (was.name in formats.FORMATS)}to TFLite."
    for role, news, olds in (
        ("Input", graph.inputs, source.inputs),
        ("Output", graph.outputs, source.outputs),
    ):
        for new, old in zip(news, olds, strict=True):
            is_moved = role == "Input" and new.name in graph.origin.channels_moved
            if new.type != old.type or is_moved:
                now = f"{new.type}{', with its channels last' * is_moved}"
                yield f"{role} {old.name!r} was {old.type.brief}, and is now {now}."
            if is_moved and hides_layout(new):
                yield 'Its shape hides that, so the original\'s samples need layout="NCHW" (--layout NCHW).'
    yield from spec.micro_notes(graph)
    in_floats = {index for node in graph.nodes if spec.computes_in_floats(node) for index in node.stands_for}
    floats = listing((node for node in source.nodes if node.index in in_floats), most=12)
    if floats and any(value.quant for value in graph.producer):
        yield f"Left in floats, having no scales in the model or no integer form: {floats}."
