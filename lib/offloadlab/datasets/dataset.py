"""A dataset, and the stream of samples that it gives one model."""

from __future__ import annotations

import copy
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, user_path
from offloadlab.base.words import count, listing
from offloadlab.datasets import conversion, images
from offloadlab.datasets import labels as labelling
from offloadlab.datasets.binding import Arrays, omitted_state
from offloadlab.datasets.labels import Labels
from offloadlab.datasets.normalisation import Normalisation
from offloadlab.datasets.sources import Record, Source, source_of, stacked_source
from offloadlab.formats.signatures import has_signature, tensor_names
from offloadlab.ir import Array, Graph, Value
from offloadlab.ops.quantization import real_range
from offloadlab.ops.windows import LAYOUTS

SampleData = PathLike | ArrayLike | Mapping[Any, ArrayLike] | Iterable[Arrays | Mapping[int, ArrayLike]]
"""What a Dataset reads: a file or folder, a stacked array, a dict of those, or a list of samples."""


@public
class Dataset:
    """Samples for a model, read one at a time, and optionally their labels.

    Floats are quantized for a quantized input. Integers of the input's own dtype are taken as they are.

    Args:
        source: A stacked array or .npy file, whose first axis counts samples; a dict or .npz file of those
            by input name; a list of samples; or a folder with one array or image for each sample. Raw .bin
            files, alone or in a folder, are read with the type and shape of the model's tensors, so `len`
            counts those files, and `samples` their samples.
        labels: The class of each sample: an array, a text, CSV or .npy file, or the name of one of the
            source's arrays. By default an array called "labels", or else the names of subfolders.
            "none" uses no labels.
        classes: The model's class names in order, as a list or a file, for labels that are names.
        limit: How many samples to keep, from the first on.
        resize: How images are brought to the input's size: "stretch" (the default), "crop" or "none".
        channels: The channel order that the model wants for images: "RGB" (the default) or "BGR".
        layout: "NHWC" or "NCHW". For images it is the model's, and by default the one that fits the input.
            For arrays it is their own, and applies to an input whose channels `ol.convert` has moved last.
        mean: One number, or one for each channel. The model gets the real values (x - mean) ÷ std.
        std: The divisor in that formula, likewise one number or one for each channel.
        sequence: Whether the samples are successive frames, so that a model's state is carried from each
            to the next. Otherwise each sample starts from the initial state.

    Attributes:
        source: Where the samples come from, in words.
        sequence: Whether they are successive frames.
        labels: The class number of each sample, or None.

    Methods:
        samples: The samples as one model takes them.

    Example:
        >>> dataset = ol.Dataset(np.zeros((3, 8, 8, 1), np.float32), labels=[7, 2, 1])
        >>> len(dataset), dataset.labels.tolist()
        (3, [7, 2, 1])
    """

    def __init__(
        self,
        source: SampleData | Source,
        labels: ArrayLike | PathLike | None = None,
        *,
        classes: Iterable[str] | PathLike | None = None,
        limit: int | None = None,
        resize: str | None = None,
        channels: str | None = None,
        layout: str | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        sequence: bool = False,
    ) -> None:
        if not isinstance(sequence, bool | np.bool_):
            raise InputError(f"sequence must be True or False, not {sequence!r}.")
        self._sequence = bool(sequence)
        if limit is not None and (not isinstance(limit, int | np.integer) or limit < 1):
            raise InputError(f"limit must be a number of samples, 1 or more, not {limit!r}.")
        self._limit = limit
        self._resize = _choice("resize", resize, images.RESIZINGS) or "stretch"
        self._channels = _choice("channels", channels, images.CHANNEL_ORDERS) or "RGB"
        self._layout = _choice("layout", layout, LAYOUTS)
        self._normalisation = None if mean is None and std is None else Normalisation.of(mean, std)
        self._label = partial(_labelled, labels=labels, classes=labelling.class_names(classes))
        self._source, self._labels = self._label(source_of(source))
        if not self._source.size:
            raise InputError(f"There is no sample in {self.source}.")
        if not self._source.holds_images and (resize or channels):
            raise InputError(f"resize and channels apply to images, not to {self.source}.")
        # One label may belong to an array that turns out to be one sample, which only the model can tell.
        may_be_one = self._labels and len(self._labels.numbers) == 1 and self._source.stacked
        if self._labels and not may_be_one and not self._source.typed:
            _check_label_count(self._labels, self._source)

    @property
    def source(self) -> str:
        return self._source.description

    @property
    def sequence(self) -> bool:
        return self._sequence

    @property
    def labels(self) -> Array | None:
        return self._labels.numbers[: self._limit].copy() if self._labels else None

    def __len__(self) -> int:
        return min(self._source.size, self._limit or self._source.size)

    def samples(self, graph: Graph) -> Samples:
        """The samples as one model takes them: reshaped, normalised and quantized.

        Args:
            graph: The model.

        Returns:
            An iterable with a length. Each item is a list of input arrays, ready for `ol.run`.
        """
        if not isinstance(graph, Graph):
            raise InputError(f"samples takes a graph (a plan has .graph), not {type(graph).__name__}.")
        dataset = by_tensor_names(self, graph, "inputs")
        omitted = omitted_state(graph, dataset._keys()) if graph.state else {}
        return Samples(dataset, graph.inputs, omitted=omitted, moved=graph.origin.channels_moved)

    @property
    def holds_images(self) -> bool:
        return self._source.holds_images

    def reread(self, source: Source, samples: Samples) -> Dataset:
        """Those samples of this dataset, with their names and labels, as `source` gives them anew."""
        dataset = Dataset(replace(source, notes=samples._source.notes), "none", sequence=self._sequence)
        dataset._source = replace(dataset._source, files=samples._source.files[: source.size])
        labels = samples.labels
        dataset._labels = labels and replace(labels, numbers=labels.numbers[: source.size])
        return dataset

    def _keys(self) -> Collection[Any]:
        """The names or positions of a sample's arrays. Raw files and images have none."""
        source = self._source
        return source.stacked or (next(source.records()) if source.records and not source.typed else ())

    def __repr__(self) -> str:
        labels = ", labelled" if self._labels else ""
        kind = "frame" if self._sequence else "sample"
        size = count(self._source.size, "file") if self._source.typed else count(len(self), kind)
        return f"<dataset: {size}, {self.source}{labels}>"


@public
class Samples:
    """A dataset converted for one model. Iterating it, any number of times, gives each sample's arrays.

    Attributes:
        source: Where the samples come from and how they were converted, in words.
        notes: Warnings about the samples read so far, such as values that clipped.
    """

    source: str

    def __init__(
        self,
        dataset: Dataset,
        values: Sequence[Value],
        role: str = "input",
        omitted: Mapping[Value, Array] | None = None,
        moved: Collection[str] = (),
    ) -> None:
        """`omitted` has the arrays of those values that the dataset does not give.

        `moved` names those whose channels a conversion has put last. Data for the model before it fits too.
        """
        self._moved = moved
        self._wanted, self._omitted, self.sequence = values, omitted or {}, dataset.sequence
        values = [value for value in values if value not in self._omitted]
        self._values, self._role = values, role
        self._normalisation = dataset._normalisation
        self._layout = dataset._layout if dataset.holds_images else None
        self._stated = None if dataset.holds_images else dataset._layout
        """The layout that the user has given for arrays."""
        if self._stated and not any(value.name in moved for value in values):
            raise InputError(
                f"layout applies to images, and to arrays for an {role} whose channels a conversion has "
                f"moved. This model has none, so {dataset.source} must have its shape."
            )
        self._is_raw = dataset._source.typed is not None
        self._is_arranged = dataset.holds_images or self._is_raw or dataset._source.is_arranged
        self._assumed: dict[Value, None] = {}
        """The values for which an array's shape fitted both layouts."""
        self._clipped: Counter[Value] = Counter()
        self._converted = 0
        self._treated: dict[str, dict[str, None]] = {}
        """For each thing that had to be done to images, their files in order."""
        source, self.labels = dataset._source, dataset._labels
        if source.typed:
            source, self.labels = dataset._label(source.typed(values, role))
            if self._normalisation and not all(value.type.is_float for value in values):
                raise InputError(f"{dataset.source} holds integers as stored, so mean and std do not apply.")
        source = _with_steady_arrays(source, values, role) if self.sequence and role == "input" else source
        source = _as_one_sample(source, values, role, moved) or source
        self._source, self._size = source, min(source.size, dataset._limit or source.size)
        self._records, steps = (source.records, []) if source.records else self._images(dataset)
        if self._normalisation:
            steps.append(str(self._normalisation))
        first = f"the first {self._size:,} of " if self._size < source.size else ""
        self.source = first + source.description + (f" ({', '.join(steps)})" if steps else "")
        if self.labels:
            _check_label_count(self.labels, source)

    def _images(self, dataset: Dataset) -> tuple[Callable[[], Iterator[Record]], list[str]]:
        if len(self._values) != 1:
            raise InputError(f"Images serve one input, but the model has {len(self._values)}. Use an .npz.")
        (value,), source = self._values, self._source
        reader = images.ImageReader.fitting(value, dataset._resize, dataset._channels, dataset._layout)
        real = bool(self._normalisation) or (value.dtype != "uint8" and (value.type.is_float or value.quant))

        def records() -> Iterator[Record]:
            for name in source.files:
                pixels, treatments = reader.read(source.folder / name)
                for treatment in treatments:
                    self._treated.setdefault(treatment, {})[name] = None
                yield {0: pixels.astype(np.float32 if real else np.uint8)}

        meaning = f"pixels 0 to 255 as {'real' if real else 'stored'} values"
        return records, [str(reader)] if self._normalisation else [str(reader), meaning]

    def __len__(self) -> int:
        return self._size

    @property
    def available(self) -> int:
        """How many samples there would be without a limit."""
        return self._source.size

    def name(self, sample: int) -> str | None:
        """The sample's file, if it has one of its own."""
        return self._source.files[sample] if self._source.files else None

    def __iter__(self) -> Iterator[list[Array]]:
        return (stored for _, stored in self.with_originals())

    def with_originals(self) -> Iterator[tuple[list[Array], list[Array]]]:
        """Each sample before and after it is converted to the model's dtypes."""
        self._clipped, self._converted = Counter(), 0
        for sample, record in enumerate(islice(self._records(), self._size)):
            try:
                given = self._given(record)
                converted = [
                    conversion.stored(x, v, self._role) for x, v in zip(given, self._values, strict=True)
                ]
            except InputError as error:
                raise InputError(
                    f"{self.name(sample) or f'Sample {sample}'} of {self.source}: {error}"
                ) from None
            self._converted += 1
            for value, (_, clipped) in zip(self._values, converted, strict=True):
                self._clipped[value] += clipped
            yield self._completed(given), self._completed([array for array, _ in converted])
        for sentence in (*self._assumptions(), *self._clipping()):
            warnings.warn(sentence, stacklevel=2)

    def _completed(self, arrays: Sequence[Array]) -> list[Array]:
        given = iter(arrays)
        return [self._omitted[value] if value in self._omitted else next(given) for value in self._wanted]

    def gives(self, value: Value) -> bool:
        return value not in self._omitted

    def _shaped(self, array: Array, value: Value) -> Array:
        if value.name not in self._moved:
            return conversion.shaped(array, value, self._role)
        layout = self._stated or conversion.layout_in(array.shape, value)
        if layout is None and not self._is_arranged:
            self._assumed[value] = None
        if layout != "NCHW":
            return conversion.shaped(array, value, self._role)
        if not (self._is_raw or conversion.has_channels_first(array.shape, value)):
            raise InputError(
                f"{self._role.capitalize()} {value.name!r} has shape {value.shape}, and {array.shape} is not "
                "that with the channels first, as layout says."
            )
        return conversion.with_channels_last(array, value)

    def _given(self, record: Record) -> list[Array]:
        keys = conversion.keys_for(self._values, record, self._role)
        arrays = [self._shaped(record[key], value) for key, value in zip(keys, self._values, strict=True)]
        if self._normalisation is None:
            return arrays
        if len(arrays) > 1:
            raise InputError(f"mean and std serve one input, but the model has {len(arrays)}.")
        return [self._normalisation.apply(arrays[0], self._values[0], self._layout)]

    @property
    def notes(self) -> tuple[str, ...]:
        treated = (f"{treatment}: {listing(names, most=3)}." for treatment, names in self._treated.items())
        return (*self._assumptions(), *self._clipping(), *treated, *self._source.notes)

    def _assumptions(self) -> Iterator[str]:
        for value in self._assumed:
            yield (
                f"The samples for {self._role} {value.name!r} were taken to have their channels last, since "
                "their shape fits both layouts. If they were made for the model before its conversion, that "
                'is wrong: give ol.Dataset layout="NCHW" (--layout NCHW). Otherwise "NHWC" confirms it.'
            )

    def _clipping(self) -> Iterator[str]:
        for value, clipped in (+self._clipped).items():
            low, high = real_range(value.type)
            share = 100 * clipped / (self._converted * value.type.size)
            remedy = "Check how the data is normalised."
            if self._source.holds_images:
                std = 255 / (high - low)
                remedy = f"With mean={0 - low * std:.4g} and std={std:.4g}, pixels span that range exactly."
            yield (
                f"{count(clipped, 'value')} ({share:.3g}%) clipped at {self._role} {value.name!r}, "
                f"which holds {low:.4g} to {high:.4g}. {remedy}"
            )


def by_tensor_names(dataset: Dataset, graph: Graph, ends: Literal["inputs", "outputs"]) -> Dataset:
    """The dataset itself, unless its arrays have the names that the model's signature uses."""
    names = tensor_names(graph, ends, dataset._keys()) if has_signature(graph) else {}
    if not names:
        return dataset
    source, renamed = dataset._source, copy.copy(dataset)

    def records() -> Iterator[Record]:
        assert source.records is not None
        return ({names.get(key, key): x for key, x in record.items()} for record in source.records())

    stacked: dict[Any, Any] = {names[key]: stack for key, stack in source.stacked.items()}
    renamed._source = replace(source, records=records, stacked=stacked)
    return renamed


def _choice(option: str, given: str | None, choices: Sequence[str]) -> str | None:
    chosen = next((choice for choice in choices if choice.lower() == str(given).lower()), None)
    if given is not None and chosen is None:
        raise InputError(f"{option} must be {listing(map(repr, choices), 'or')}, not {given!r}.")
    return None if given is None else chosen


def _labelled(source: Source, labels: Any, classes: tuple[str, ...]) -> tuple[Source, Labels | None]:
    """The source without the array that holds its labels, and the labels."""
    key = labels if isinstance(labels, str) and labels in source.stacked else "labels"
    own = source.stacked.get(key)
    if own:
        source = stacked_source(source.description, {k: v for k, v in source.stacked.items() if k != key})
    if isinstance(labels, str) and labels == "none":
        return source, None
    if own and (labels is None or labels is key):
        return source, labelling.from_array(own.whole(), source.description, classes)
    if labels is None:
        return source, labelling.from_folders(source.files, classes)
    if not isinstance(labels, str | os.PathLike):
        return source, labelling.from_array(labels, "an array", classes)
    path = user_path(labels)
    if source.records and source.files:
        arrays = tuple(name for name in source.files if (source.folder / name).resolve() == path.resolve())
        if arrays:
            raise InputError(f"{path} would also be read as a sample. Move it out of {source.folder}.")
    return source, labelling.from_file(path, source.files, classes)


def _check_label_count(labels: Labels, source: Source) -> None:
    if len(labels.numbers) != source.size:
        raise InputError(
            f"There {'is' if source.size == 1 else 'are'} {count(source.size, 'sample')} in "
            f"{source.description}, but {count(len(labels.numbers), 'label')} in {labels.source}. "
            "Give one label for each sample."
        )


def _with_steady_arrays(source: Source, values: Sequence[Value], role: str) -> Source:
    """In a sequence, an array with the shape of one frame, such as a sample rate, serves all of them."""
    if len(source.stacked) < 2:
        return source
    pairs = zip(conversion.keys_for(values, source.stacked, role), values, strict=True)
    steady = {
        key: source.stacked[key].whole()
        for key, x in pairs
        if conversion.has_shape(source.stacked[key].shape, x)
    }
    if len(steady) in (0, len(source.stacked)):
        return source
    rest = stacked_source(source.description, {k: v for k, v in source.stacked.items() if k not in steady})

    def records() -> Iterator[Record]:
        assert rest.records is not None
        return ({**record, **steady} for record in rest.records())

    return replace(rest, records=records, stacked={})


def _as_one_sample(
    source: Source, values: Sequence[Value], role: str, moved: Collection[str]
) -> Source | None:
    """The source as a single sample, if its arrays are not stacked but already have the values' shapes."""
    if not source.stacked:
        return None
    keys = conversion.keys_for(values, source.stacked, role)
    pairs = zip((source.stacked[key].shape for key in keys), values, strict=True)
    if not all(
        conversion.has_shape(shape, x) or (x.name in moved and conversion.has_channels_first(shape, x))
        for shape, x in pairs
    ):
        if any(not stack.shape for stack in source.stacked.values()):
            raise InputError(f"A single number in {source.description} cannot be a stack of samples.")
        return None
    record = {key: stack.whole() for key, stack in source.stacked.items()}
    return replace(source, size=1, records=lambda: iter([record]))
