"""Argument handling that several commands have in common."""

import argparse
import re
from collections.abc import Iterable, Mapping

from offloadlab.base.errors import InputError
from offloadlab.base.files import user_path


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


def check_destinations(written: Mapping[str, str | None], read: Iterable[str | None]) -> None:
    """Refuse, before any work, to write over a file that the command reads or writes elsewhere."""
    used = {user_path(path).resolve(): "a file that this command reads" for path in read if path}
    for flag, path in written.items():
        if not path:
            continue
        destination = user_path(path).resolve()
        if destination.is_dir():
            raise InputError(f"{flag} needs a file name, and {path} is a folder.")
        if destination in used:
            raise InputError(f"{flag} {path} would overwrite {used[destination]}. Choose another name.")
        if destination.suffix.lower() in (".tflite", ".onnx") and destination.exists():
            raise InputError(f"{flag} {path} would overwrite a model. Choose another name.")
        used[destination] = f"the file that {flag} writes"
