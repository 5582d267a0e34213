"""Finds the TOSA graph of each delegate by its content. The numbers in the files' names say nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from offloadlab import formats, reference
from offloadlab.backends.ethos_u.tosa.build import build_of
from offloadlab.backends.ethos_u.tosa.delegates import is_on_npu, options_of, stream_of
from offloadlab.backends.ethos_u.tosa.stream import Runner
from offloadlab.base.errors import Error, InputError
from offloadlab.base.files import user_path
from offloadlab.base.words import count, listing
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.formats.executorch import delegate_of, inline
from offloadlab.ir import Graph, Node, Value

KEEPING_TOSA = (
    'To keep it, call spec.dump_intermediate_artifacts_to("tosa") on the EthosUCompileSpec before you '
    "export, and give that folder as --tosa or tosa=. With spec.dump_debug_info(spec.DebugMode.TOSA), rows "
    "name their PyTorch module."
)


def with_sources(program: Graph, given: Any) -> Graph:
    """The program with the operators of its Ethos-U delegates. `given` is a file, a folder, or several."""
    calls = list(filter(is_on_npu, program.nodes))
    if not calls:
        raise InputError(
            f"{program.origin.name or 'The program'} has no Ethos-U delegate, so leave out its TOSA."
        )
    # Each delegate overwrites out.tosa, so a folder has one graph twice.
    graphs = list({graph.origin.sha256: graph for graph in map(_loaded, _files(given))}.values())
    fitting = {call: [graph for graph in graphs if _fits(graph, call)] for call in calls}
    for call in (call for call in calls if not fitting[call]):
        offered = "; ".join(f"{g.origin.name} {_signature(g.inputs, g.outputs)}" for g in graphs[:4])
        raise InputError(
            f"No TOSA graph of the {len(graphs)} given fits {delegate_of(call)}, which "
            f"{_signature(call.operands, call.outputs)}: {offered}. Give all the files that were written "
            "when this very program was exported."
        )
    sources = _assigned(fitting)
    pairs = listing((f"{delegate_of(call)} is {sources[call].origin.name}" for call in calls), most=6)
    spare = len(graphs) - len(set(sources.values()))
    note = f"By their contents, {pairs}." + f" No delegate matches {count(spare, 'other TOSA file')}." * bool(
        spare
    )
    return inline(program, sources, [note])


def _files(given: Any) -> Iterator[Path]:
    paths = given if isinstance(given, list | tuple) else [given]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"tosa= takes a folder, a file or a list of files, not {given!r:.60}.")
    for path in map(user_path, paths):
        if not path.is_dir():
            yield path
        elif found := sorted(file for file in path.rglob("*.tosa") if not file.name.startswith(".")):
            yield from found
        else:
            raise InputError(f"There is no .tosa file in {path}. {KEEPING_TOSA}")


def _loaded(path: Path) -> Graph:
    graph = formats.load(path)
    if formats.of(graph) is not formats.TOSA:
        raise InputError(f"{path.name} is {formats.of(graph).title}, and not TOSA. {KEEPING_TOSA}")
    return graph


def _signature(inputs: Sequence[Value], outputs: Sequence[Value]) -> str:
    takes, gives = (listing((value.type.brief for value in end), most=4) for end in (inputs, outputs))
    return f"takes {takes or 'nothing'} and gives {gives}"


def _fits(graph: Graph, call: Node) -> bool:
    """Tensors are passed as plain bytes, and those of TOSA have no sign."""

    def essence(values: Sequence[Value]) -> list[tuple[int, str]]:
        return [(value.type.size, value.dtype.removeprefix("u")) for value in values]

    return (essence(graph.inputs), essence(graph.outputs)) == (essence(call.operands), essence(call.outputs))


def _assigned(fitting: dict[Node, list[Graph]]) -> dict[Node, Graph]:
    """The nearest pairs first. A graph serves a second delegate only if it surely is that one's too."""
    sources = {call: graphs[0] for call, graphs in fitting.items() if len(graphs) == 1}
    distances = {
        (call, graph): _distance(call, graph)
        for call in fitting
        if call not in sources
        for graph in fitting[call]
    }
    nearest = sorted(distances, key=distances.__getitem__)
    for may_share in (False, True):
        for call, graph in nearest:
            if may_share or min(distances[call, graph]) == 0 or graph not in sources.values():
                sources.setdefault(call, graph)
    return sources


def _distance(call: Node, graph: Graph) -> tuple[float, float]:
    """Whether Vela makes other weights of the graph, then how far apart the results for one sample are.

    Whatever goes wrong here is reported when the program is checked.
    """
    stream, has_other_weights, error = stream_of(call), True, np.inf
    with suppress(Error):
        has_other_weights = build_of(graph, options_of(call)).stream.weights != stream.weights
    with suppress(Error):
        sample = random_inputs(graph)
        pairs = zip(
            Runner(stream, graph.inputs, graph.outputs).run(sample),
            reference.prepare(graph).run(sample),
            strict=True,
        )
        error = sum(float(np.abs(a.astype(np.float64) - b).mean()) for a, b in pairs)
    return has_other_weights, error
