"""The docstrings of public classes, which say what is public and give Shift-Tab its text."""

import inspect
import re
import textwrap
from dataclasses import is_dataclass
from functools import cached_property
from typing import TypeVar

Class = TypeVar("Class", bound=type)

PUBLIC_CLASSES: list[type] = []
"""Those of the modules imported so far. The API reference has an entry for each."""


def public(cls: Class) -> Class:
    """Marks a class that users make or are given. Its docstring lists its public members.

    Each entry under `Attributes:` becomes that attribute's own help, so it is written only once.
    """
    described = attributes(cls)
    for name, text in described.items():
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property | cached_property) and not member.__doc__:
            member.__doc__ = text
    # A plain field cannot carry a docstring. IPython looks its help up here instead.
    cls.__custom_documentations__ = described  # type: ignore[attr-defined]
    PUBLIC_CLASSES.append(cls)
    return cls


def attributes(cls: type) -> dict[str, str]:
    """The public attributes of a class, each with its description. A dataclass's arguments are among them."""
    parts = sections(cls)
    arguments = entries(parts.get("Args", "")) if is_dataclass(cls) else {}
    return arguments | entries(parts.get("Attributes", ""))


def sections(documented: object) -> dict[str, str]:
    """A Google-style docstring by heading, such as "Args". The text before the first heading is under ""."""
    text = inspect.cleandoc(documented.__doc__ or "")
    parts = ["", *re.split(r"^([A-Z][a-z]+):\n", text, flags=re.MULTILINE)]
    return {name: textwrap.dedent(body).strip() for name, body in zip(parts[::2], parts[1::2], strict=True)}


def entries(section: str) -> dict[str, str]:
    """The `name: description` items of a section. An indented line continues the item above it."""
    items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", section) if item)
    return {name: description for name, _, description in items}
