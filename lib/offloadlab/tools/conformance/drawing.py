"""Random cases for any target: single operators and short chains."""

import itertools
import math
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from offloadlab import formats, ops, reference
from offloadlab.base.errors import Error, ModelError, SetupError, TargetError
from offloadlab.ir import Graph, collect
from offloadlab.partitioning import BaseTarget, Target, partition
from offloadlab.passes.layout import cancel_transposes
from offloadlab.passes.quantization import quantize
from offloadlab.tools.conformance import models
from offloadlab.tools.conformance.models import Layer, Net, Tensor, rare_layers
from offloadlab.tools.conformance.stimuli import dataset, samples
from offloadlab.workers import litert

_DTYPES = {"int8": 6, "float32": 2, "uint8": 1, "int16": 1}
"""With the share of the cases that each gets, if the target takes it."""
_MOST_VALUES = 20_000
_REDRAWS = 20


def _stepped_slice(net: Net, x: Tensor) -> Tensor:
    return models.strided_slice(net, x, (1, *net.pair(1, 3), 1))


def _any_reduction(net: Net, x: Tensor, name: str) -> Tensor:
    axes = sorted(net.random.sample([1, 2, 3], net.random.choice([1, 1, 2])))
    return models.reduction(net, x, name, axes, keep_dims=net.random.random() < 0.8)


def _long_sum(net: Net, x: Tensor) -> Tensor:
    return models.long_sum(net)


_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_COMMON: dict[str, Layer] = {
    **{layer.__name__: layer for layer in models.LAYERS if layer is not models.reduction},
    **{name.lower(): partial(_any_reduction, name=name) for name in _REDUCTIONS},
    "stepped_slice": _stepped_slice,
}
"""Any of these can follow any other."""
_ALONE: dict[str, Layer] = {
    **{name.lower(): partial(models.unary, name=name) for name in models.UNARY},
    **{layer.__name__: layer for layer in (*rare_layers.LAYERS, *rare_layers.LAST_LAYERS, models.arg_max)},
    "long_sum": _long_sum,
}
_LAYERS = _COMMON | _ALONE


@dataclass(frozen=True)
class Form:
    format: str
    dtype: str


@dataclass(frozen=True)
class Drawn:
    """A model of those layers in a row. All else about it follows from the seed."""

    form: Form
    layers: tuple[str, ...]
    seed: int

    @property
    def kind(self) -> str:
        return "operator" if len(self.layers) == 1 else "chain"

    def graph(self, target: BaseTarget) -> Graph:
        """One that the reference can run. Not every layer exists for every dtype, or fits every shape."""
        for attempt in range(_REDRAWS):
            # A layer that has no valid form in this dtype gives way to one that every dtype has.
            layers = (
                self.layers if attempt < _REDRAWS // 2 else (*self.layers[:-1], "conv")[-1 - attempt % 2 :]
            )
            with suppress(Error, ValueError, IndexError):
                graph = _in_form(self.form, layers, self.seed + attempt * 2**32)
                reference.prepare(graph, target.arithmetic).run(samples(graph, 0)[0])
                return graph
        raise ModelError(f"No valid model of {', '.join(self.layers)} was found for {self.form.dtype}.")


def _in_form(form: Form, layers: Sequence[str], seed: int, is_probe: bool = False) -> Graph:
    """A probe is only for placing. Its layers lie side by side."""
    format = formats.named(form.format)
    net = Net(seed, "float32" if format.uses_qdq else form.dtype)
    first = x = net.input((1, *net.pair(1, 14), net.random.choice([1, 3, 8, 16, 19, 34])))
    outputs = []
    for name in layers:
        x = first if is_probe else x if math.prod(x.shape) < _MOST_VALUES else models.strided_slice(net, x)
        # Where a reduction has dropped axes, the next layer needs them back.
        x = _LAYERS[name](net, x if len(x.shape) == 4 else models.reshape(net, x, (1, 1, *x.shape)[-4:]))
        outputs += [x] * (is_probe or net.random.random() < 0.1)
    read = {index for operator in net.graph.operators for index in operator.inputs}
    net.graph.inputs = [index for index in net.graph.inputs if index in read]
    data = net.finish(*dict.fromkeys([*outputs, x]))
    if not is_probe:
        # What the format's own runtime refuses is no valid model, and no backend's fault.
        litert.load(data, "reference")
    graph = formats.load(data)
    return _as_qdq_file(graph, form, seed) if format.uses_qdq else graph


def _as_qdq_file(floats: Graph, form: Form, seed: int) -> Graph:
    """Quantized on the very samples that it will get, so that each tensor fills its range."""

    def through_a_file(graph: Graph) -> Graph:
        with warnings.catch_warnings(action="ignore"):
            return formats.load(formats.named(form.format).write(graph))

    graph = through_a_file(floats)
    if not any(node.op == "transpose" for node in floats.nodes):
        graph = _without_outer_transposes(through_a_file(_channels_first(graph)))
    if form.dtype != "float32":
        graph = quantize(graph, dataset(samples(graph, seed)), activations=form.dtype)
    return through_a_file(graph)


def _channels_first(graph: Graph) -> Graph:
    """As an exporter would write it, without a transpose between a layer and its activation."""
    outputs = [ops.transpose(y, (0, 3, 1, 2)) if y.type.rank == 4 else y for y in graph.outputs]
    return cancel_transposes(collect(outputs, graph.inputs))


def _without_outer_transposes(graph: Graph) -> Graph:
    """A change of layout has put one at each end, which would make three operators of every one."""
    transposes = [node for node in graph.nodes if node.op == "transpose" and not node.is_folded]
    first = {node for node in transposes if node.input(0) in graph.inputs}
    last = {node.output: node for node in transposes if node.output not in graph.consumers}
    outputs = dict.fromkeys(last[y].input(0) if y in last else y for y in graph.outputs)
    return graph.part((n for n in graph.nodes if n not in first and n not in last.values()), list(outputs))


def forms_for(target: BaseTarget) -> list[Form]:
    """The dtypes of which the target takes anything, in the format that gives it the most of them."""
    layers = ("conv", "dense", "pool", "relu", "residual", "softmax", "reshape", "concatenate")
    best, refusal, answered = list[Form](), None, list[Form]()
    for format in (formats.TFLITE, formats.ONNX):
        taken = []
        for form in (
            Form(format.name, dtype) for dtype in _DTYPES if not (format.uses_qdq and dtype == "uint8")
        ):
            probe = _in_form(form, layers, 0, is_probe=True)
            try:
                plan = partition(probe, [target])
            except SetupError:
                raise
            except Error as error:
                refusal = refusal or error
            else:
                answered.append(form)
                taken += [form] * bool(plan.regions)
        best = max(best, taken, key=len)
        if any(form.dtype == "int8" for form in best) or (isinstance(target, Target) and answered):
            break
    if not answered:
        raise TargetError(f"{target.name} gave no placement for any generated model. {refusal}")
    return best or [form for form in answered if form.format == answered[0].format]


def drawn_cases(target: BaseTarget, seed: int) -> Iterator[Drawn]:
    """Without end. One in four is a single layer, each kind in turn.

    The others begin with each ordered pair of layers in turn, because compilers go wrong where they fuse two.
    """
    chance, forms = random.Random(seed), forms_for(target)
    useful = _taken_by(target, forms) if isinstance(target, Target) else list(_LAYERS)
    common = [name for name in _COMMON if name in useful] or list(_COMMON)
    # Sums that overflow are rare in other layers. A rule target also gets a few layers that it refuses.
    alone = [*useful, *["long_sum"] * 2, *chance.sample(list(_LAYERS), 3)]
    singles, pairs = _in_turn(alone, chance), _in_turn(list(itertools.product(common, repeat=2)), chance)
    for number in itertools.count():
        (form,) = chance.choices(forms, [_DTYPES[form.dtype] for form in forms])
        more = chance.choices(list(_COMMON) if chance.random() < 0.3 else common, k=chance.randint(0, 2))
        layers = (*next(pairs), *more) if number % 4 else (next(singles),)
        yield Drawn(form, layers, chance.getrandbits(32))


def _taken_by(target: Target, forms: Sequence[Form]) -> list[str]:
    """The layers of which the rules take anything. Asking rules is quick, as asking a compiler is not."""

    def takes(name: str, seed: int) -> bool:
        try:
            return bool(
                partition(_in_form(forms[seed % len(forms)], [name], seed, is_probe=True), [target]).regions
            )
        except Exception:
            # If it is the rule that raises, a case should show that.
            return True

    return [name for name in _LAYERS if any(takes(name, seed) for seed in range(4))]


def _in_turn(items: Sequence[object], chance: random.Random) -> Iterator:
    while True:
        yield from chance.sample(items, len(items))
