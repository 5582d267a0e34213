"""Argument handling that several commands have in common."""

import argparse
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from offloadlab.base.errors import InputError
from offloadlab.base.files import user_path

if TYPE_CHECKING:
    from offloadlab.datasets import Dataset

_DATASET_OPTIONS = ("limit", "resize", "channels", "layout", "mean", "std")
TARGET_HELP = "a name from `offloadlab targets`, or MODULE:NAME or FILE.py:NAME for your own"


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]+([x×,][0-9]+)*", sizes):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZES, such as input=1x224x224x3, not {text!r}")
    return name, [int(size) for size in re.split("[x×,]", sizes)]


def indices(text: str) -> list[int]:
    return [int(index) for index in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def add_input_options(add: Callable[..., object]) -> None:
    add("--shape", type=named_shape, action="append", metavar="NAME=2x4", help="bind an input's dynamic axes")
    add(
        "--state",
        type=assignment,
        action="append",
        metavar="IN=OUT",
        help="this input takes that output of the frame before",
    )


def add_dataset_options(add: Callable[..., object]) -> None:
    add("--limit", type=int, metavar="N", help="use only the first N samples")
    add("--resize", metavar="HOW", help="how images are fitted to the input: stretch, crop or none")
    add("--channels", metavar="ORDER", help="the channel order that the model wants: RGB or BGR")
    add("--layout", metavar="LAYOUT", help="NHWC or NCHW, where the input's shape leaves it open")
    add("--mean", type=numbers, metavar="M[,M,M]", help="subtracted from each value")
    add("--std", type=numbers, metavar="S[,S,S]", help="divides each value, after --mean")


def dataset_of(args: argparse.Namespace) -> "Dataset | None":
    """What --inputs, --sequence and those options describe."""
    from offloadlab.datasets import Dataset

    reading = {name: getattr(args, name) for name in _DATASET_OPTIONS if getattr(args, name) is not None}
    if reading and not args.inputs:
        raise InputError(f"--{next(iter(reading))} describes samples, so it needs --inputs.")
    return Dataset(args.inputs, sequence=args.sequence, **reading) if args.inputs else None


@contextmanager
def plain_warnings() -> Iterator[None]:
    """A warning is printed as one line, without the place in our code that raised it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        yield


def check_destinations(written: Mapping[str, str | None], read: Iterable[str | None]) -> None:
    """Refuse, before any work, a file that cannot be written, or that the command uses otherwise."""
    used = {user_path(path).resolve(): "a file that this command reads" for path in read if path}
    for flag, path in written.items():
        if not path:
            continue
        _check_writable(flag, user_path(path))
        destination = user_path(path).resolve()
        if destination.is_dir():
            raise InputError(f"{flag} needs a file name, and {path} is a folder.")
        if destination in used:
            raise InputError(f"{flag} {path} would overwrite {used[destination]}. Choose another name.")
        if destination.suffix.lower() in (".tflite", ".onnx") and destination.exists():
            raise InputError(f"{flag} {path} would overwrite a model. Choose another name.")
        used[destination] = f"the file that {flag} writes"


def _check_writable(flag: str, path: Path) -> None:
    """Tries it, since permissions say nothing of a read-only file system. Missing folders are made later."""
    try:
        if path.exists() and not path.is_file():
            return
        folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}, for {flag}: {error.strerror or error}.") from error
