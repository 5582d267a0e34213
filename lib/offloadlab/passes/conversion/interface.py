"""The inputs of a converted model: which of them are images or sequences, and so get their channels last."""

from offloadlab import ops
from offloadlab.ir import Graph, Value, rewrite
from offloadlab.passes.layout.axes import data_operands, inverse, moved_last, takes_any_order


def with_channels_last_inputs(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph with a transpose behind each such input, for the layout pass to cancel, and their names."""
    # State must stay as the output that it takes is.
    state = {each.before for each in graph.state}
    places = [p for p, x in enumerate(graph.inputs) if x not in state and _has_channels_first(graph, x)]
    inputs, replacements = list(graph.inputs), dict[Value, Value]()
    for place in places:
        x = graph.inputs[place]
        axes = moved_last(1, x.type.rank)
        inputs[place] = Value(ops.transpose(x, axes).type, x.name)
        replacements[x] = ops.transpose(inputs[place], inverse(axes))
    names = tuple(inputs[place].name for place in places)
    return rewrite(graph, replacements, inputs=inputs, notes=graph.origin.notes), names


def _has_channels_first(graph: Graph, x: Value) -> bool:
    """Whether it reaches a channels-first window, through operators that take any order of the axes."""
    reached = [x]
    for value in reached:
        for node in graph.consumers.get(value, ()):
            if node.attrs.get("layout", "").startswith("NC") and node.inputs[0] is value:
                return True
            if takes_any_order(node) and value in data_operands(node):
                reached += [y for y in node.outputs if y.type.rank == x.type.rank and y not in reached]
    return False
