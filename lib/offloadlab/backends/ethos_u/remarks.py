"""What a plan says about the file as a whole, beyond where its operators run."""

from collections.abc import Iterator

from offloadlab.backends.ethos_u.build import Build
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.vela.compiler import Compilation
from offloadlab.base.words import listing
from offloadlab.formats.tflite.inputs import dynamic_axes
from offloadlab.ir import Value

DYNAMIC_FINDING = "Dynamic non-batch dimension"
"""How Vela's reason starts for an operator with a dynamic height or width."""
BIND_SHAPES = "load the model with shapes=, write it with ol.save, and compile that copy"


def dynamic_note(build: Build) -> str | None:
    """The remedy, if Vela refused operators for the dynamic axes that the model's inputs have."""
    if not any(complaint.finding.startswith(DYNAMIC_FINDING) for complaint in build.complaints.values()):
        return None
    shapes = {value.name: value.shape for value, axes in _dynamic_inputs(build.source) if max(axes) > 0}
    if not shapes:
        return None
    return (
        "Vela offloads no operator with a dynamic axis other than the batch. Bind the shapes, and compile "
        f'the copy: ol.save(ol.load(path, shapes={shapes}), "static.tflite"), with the sizes that you deploy.'
    )


def memory_note(compilation: Compilation) -> str:
    note = f"Vela's estimates are for {compilation.system_config} with memory mode {compilation.memory_mode}."
    dram = compilation.memory_bytes["dram"]
    return f"{note} The model also takes {dram:,} bytes of DRAM, weights included." if dram else note


def alerts(build: Build) -> Iterator[str]:
    """Where the vela command, given the user's file, would not write the model that the plan describes."""
    if build.failure:
        yield build.failure.report
    yield from _miscompilations(build.source)
    if text := _bound_copy(build.source):
        yield text
    yield from over_limit(build)


def over_limit(build: Build) -> Iterator[str]:
    if not build.is_estimated:
        return
    compilation = build.compilation
    used, limit = compilation.memory_bytes["sram"], compilation.sram_limit
    if used <= limit:
        return
    yield (
        f"The plan is over the arena_cache_size of {limit:,} bytes, by {used - limit:,}: Vela needs {used:,} "
        "bytes of SRAM, and treats that size as an aim and not as a limit."
    )


def _bound_copy(source: SourceFile) -> str | None:
    origin = source.graph.origin
    if origin.sha256 is None or origin.data is not None or origin.encoding is None:
        return None
    return (
        f"This is the plan for the model with its inputs bound, not for {origin.name or 'the file'} itself, "
        "in which Vela offloads nothing that has a dynamic axis other than the batch. Write the bound model "
        "with ol.save, and compile that copy."
    )


def _miscompilations(source: SourceFile) -> Iterator[str]:
    """What Vela gets wrong about the file without a word."""
    if source.constant_outputs:
        names = listing(repr(source.with_real_names(value.name)) for value in source.constant_outputs)
        yield (
            f"Vela drops the contents of an output that is a constant, so on a board {names} would hold "
            "whatever is in memory. Remove that output; Vela compiles the rest."
        )
    for value, axes in _dynamic_inputs(source):
        if 0 in axes and value.shape[0] > 1:
            yield (
                f"Input {value.name!r} has a batch of {value.shape[0]} that is marked as dynamic, and Vela "
                f"compiles such a batch as 1: {BIND_SHAPES}."
            )


def _dynamic_inputs(source: SourceFile) -> Iterator[tuple[Value, list[int]]]:
    tensors = source.file.model.subgraphs[0].tensors
    for value in source.graph.inputs:
        if axes := dynamic_axes(tensors[source.written.tensors[value]]):
            yield value, axes
