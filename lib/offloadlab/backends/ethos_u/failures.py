"""When Vela fails on a file: the operators that it fails on, and what makes it compile the file.

Both are found by running Vela, so neither depends on a list of its faults.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.backends.ethos_u.vela.compiler import Options
from offloadlab.base.errors import ModelError, TargetError, WorkerError
from offloadlab.base.words import listing
from offloadlab.formats.tflite import editing
from offloadlab.formats.tflite.editing import Place
from offloadlab.ir import Node

_MOST_TRIALS = 60
"""Of single operators, once the kinds of operator that Vela fails on are known."""
_PADDING = re.compile(r"Compilation failed: Error: |,? Failed to parse TFLite file")
_OVERRUN = re.compile(r"Failed to allocate tensors. Memory used \d+, limit (\d+)")
_LEGACY_CORE = "--debug-force-legacy-core"


class NoOperatorError(TargetError):
    """Vela fails on the file whichever operators it is shown."""


@dataclass(frozen=True)
class Failure:
    places: Sequence[Place]
    """Vela compiles the file if it is not shown these operators."""
    nodes: Sequence[Node]
    """The graph's nodes behind those of them that have any."""
    report: str
    """Sentences: that Vela cannot compile the file, on which operators, why, and the remedy."""


def diagnose(source: SourceFile, options: Options) -> Failure | None:
    """None if Vela compiles the file after all."""
    everything = list(editing.places(source.file))

    def compiles_without(hidden: Sequence[Place]) -> bool:
        return not _trouble(source, source.hiding(hidden), options, has_placeholders=bool(hidden))

    trouble = _trouble(source, source.data, options)
    if not trouble:
        return None
    subject = f"Vela cannot compile this model for {options.accelerator}"
    if not compiles_without(everything):
        raise NoOperatorError(f"{subject}. {source.with_real_names(trouble)} No operator is the cause.")
    places, is_settled = _culprits(everything, compiles_without)
    written = {part.file.number: part.written.operators for part in source.parts}
    nodes = [node for p in places if p.subgraph in written for node in written[p.subgraph][p.position]]
    names = [
        *dict.fromkeys(map(str, nodes)),
        *(
            f"operator {p.position} ({p.label}) of subgraph {p.subgraph}"
            for p in places
            if p.subgraph not in written
        ),
    ]
    report = (
        f"{subject}: it fails on {'' if is_settled else 'some or all of '}{listing(names, most=12)}. "
        f"{source.with_real_names(trouble)} {_remedy(source, options, places)}"
    )
    if size := _smaller_cache(source, options, trouble):
        report = (
            f"{subject}, because its own schedule overruns the SRAM. {trouble} It compiles with the option "
            f"arena_cache_size={size}. No operator is at fault, though it also compiles without "
            f"{listing(names, most=12)}."
        )
    return Failure(places, tuple(dict.fromkeys(nodes)), report)


def _smaller_cache(source: SourceFile, options: Options, trouble: str) -> int | None:
    """If Vela has overshot the size that it aimed for, a lower aim with which it compiles the file."""
    if not (overrun := _OVERRUN.search(trouble)):
        return None
    sizes = [int(overrun[1]) * percent // 100 // 1024 * 1024 for percent in (95, 90, 75, 50)]
    fitting = (n for n in sizes if not _trouble(source, source.data, replace(options, arena_cache_size=n)))
    return next(fitting, None)


def _trouble(
    source: SourceFile, data: bytes, options: Options, *flags: str, has_placeholders: bool = False
) -> str:
    """What goes wrong when Vela is given `data`, as a sentence. Empty if nothing does."""
    try:
        output = vela_worker.compile_model(data, [*options.flags, *flags], options.config_text, {})
        source.read_output(output.model, has_placeholders)
    except WorkerError as error:
        return _PADDING.sub("", " ".join(str(error).split())).rstrip(".") + "."
    except ModelError as error:
        return f"Vela miscompiled it. {str(error).removesuffix(' Export the model again.')}"
    return ""


def _culprits(
    everything: Sequence[Place], compiles_without: Callable[[Sequence[Place]], bool]
) -> tuple[list[Place], bool]:
    """Operators that must be hidden, and whether each of them was shown to be at fault.

    Operators are shown to Vela again in halves: first whole kinds of them, and then single ones.
    """
    hidden = set(everything)

    def can_show(places: Sequence[Place]) -> bool:
        if works := compiles_without(sorted(hidden.difference(places))):
            hidden.difference_update(places)
        return works

    def show(groups: Sequence[Sequence[Place]], trials: Iterator[int] | None = None) -> bool:
        if trials and next(trials, None) is None:
            return False
        if not groups or can_show([place for group in groups for place in group]) or len(groups) == 1:
            return True
        middle = len(groups) // 2
        return all([show(groups[:middle], trials), show(groups[middle:], trials)])

    # Vela divides by zero on reading any packed constant, and each such crash costs a new process.
    packed = [place for place in everything if place.has_packed_constant]
    certain = set() if not packed or can_show(packed) else set(packed)
    kinds = defaultdict(list)
    for place in sorted(hidden - certain):
        kinds[place.label, place.dtypes].append(place)
    show(list(kinds.values()))
    doubtful = [[place] for kind in kinds.values() if len(kind) > 1 for place in kind if place in hidden]
    is_settled = show(doubtful, iter(range(_MOST_TRIALS)))
    return sorted(hidden), is_settled


def _remedy(source: SourceFile, options: Options, places: Sequence[Place]) -> str:
    data, steps = source.data, []
    if any(place.has_packed_constant for place in places):
        data = editing.with_unpacked_constants(data)
        steps.append("its weights of fewer than 8 bits are stored as int8")
    if any(place.has_bool_end and not place.subgraph for place in places):
        data = editing.with_int8_ends(data)
        steps.append("its bool inputs and outputs are int8, with a CAST from or to each")
    if steps and not _trouble(source, data, options):
        return f"Vela compiles it once {listing(steps)}."

    ignored = ",".join(dict.fromkeys([*filter(None, [options.ignore_ops]), *(p.label for p in places)]))
    if not _trouble(source, data, replace(options, ignore_ops=ignored)):
        steps.append(f"it is given --ignore-ops={ignored}, which is the option ignore_ops here")
    elif not _trouble(source, data, options, _LEGACY_CORE):
        steps.append(f"it is given {_LEGACY_CORE}, for its older compiler; compiled= checks what that writes")
    else:
        return (
            "Vela's options do not help: take that out of the model, or replace it. Vela compiles the rest."
        )
    return f"Vela compiles it once {listing(steps)}."
