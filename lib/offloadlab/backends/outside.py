"""Targets that live outside this package: in a module, in a file, or behind an installed entry point."""

import copy
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from offloadlab.base.errors import Error, TargetError
from offloadlab.base.files import user_path, why_unreadable
from offloadlab.base.words import SWITCH, guess, listing
from offloadlab.partitioning import BaseTarget, Target

ENTRY_POINTS = "offloadlab.targets"

Factory = Callable[..., BaseTarget]


@dataclass(frozen=True)
class Recipe:
    """The arguments with which `ol.target` makes a target again, in any working folder."""

    name: str
    options: Mapping[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The options as plain JSON values."""
        plain = (str, int, float, bool, type(None))
        return {key: value if isinstance(value, plain) else str(value) for key, value in self.options.items()}


def recipe_of(target: BaseTarget) -> Recipe | None:
    """None unless the target was found by a name that this module resolves."""
    return vars(target).get("_recipe")


def installed_names() -> list[str]:
    return sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)


def factory(name: str) -> Factory | None:
    """None if the name has no colon, and no installed package offers it."""
    with _blamed_on(name):
        if ":" in name:
            name, found = _by_address(name)
        else:
            offers = importlib.metadata.entry_points(group=ENTRY_POINTS, name=name)
            if len(addresses := {offer.value for offer in offers}) > 1:
                raise TargetError(
                    f"Several installed packages have a target {name}. Name the one that you mean: "
                    f"{listing(sorted(addresses), 'or')}."
                )
            if not offers:
                return None
            found = offers[name].load()
    return _recording(name, found)


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    """An exception in the author's code becomes an error that says where it was."""
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<")
        places = [f" at {f.filename}, line {f.lineno}" for f in frames if not f.filename.startswith(ours)]
        cause = f"{type(error).__name__}{''.join(places[-1:])}: {str(error).rstrip('.')}"
        raise TargetError(f"The target {name} cannot be made. {cause}.") from error


def _by_address(address: str) -> tuple[str, object]:
    """The address in the form that holds in any working folder, and what it names."""
    place, _, attribute = address.rpartition(":")
    if not place or not attribute.isidentifier():
        raise TargetError(f"Write a target of your own as MODULE:NAME or FILE.py:NAME, not as {address!r}.")
    is_module = not place.endswith(".py") and all(part.isidentifier() for part in place.split("."))
    # A notebook can import a module from its folder, and a command cannot. Both should find it.
    if is_module and Path(f"{place}.py").is_file() and not importlib.util.find_spec(place):
        place, is_module = f"{place}.py", False
    if is_module:
        module = importlib.import_module(place)
    else:
        path = user_path(place).absolute()
        place, module = os.fspath(path), _from_file(path)
    if not hasattr(module, attribute):
        raise TargetError(f"{place} defines no {attribute}.{guess(attribute, vars(module))}")
    return f"{place}:{attribute}", getattr(module, attribute)


def _from_file(path: Path) -> ModuleType:
    """It runs once for each content, so that an edit counts without a restart of the kernel."""
    import cloudpickle

    try:
        source = path.read_bytes()
    except OSError as error:
        raise TargetError(f"Cannot read the target's file {path}: {why_unreadable(error)}.") from error
    name = f"offloadlab_target_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    # As for a script, the modules beside it can be imported. They come last, so that they shadow none.
    if os.fspath(path.parent) not in sys.path:
        sys.path.append(os.fspath(path.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = os.fspath(path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    # No other process can import it by this name.
    cloudpickle.register_pickle_by_value(module)
    return module


def _recording(name: str, found: object) -> Factory:
    """A factory whose targets know their recipe, from a target or from a function that makes one."""
    if isinstance(found, BaseTarget):
        return lambda: _with_recipe(found, Recipe(name, {}))
    if not callable(found):
        raise TargetError(
            f"{name} must be a target, or a function that makes one, not {type(found).__name__}."
        )
    parameters = inspect.signature(found).parameters

    @functools.wraps(found, updated=())
    def make(**options: Any) -> BaseTarget:
        typed = {key: _like_default(parameters[key], value) for key, value in options.items()}
        with _blamed_on(name):
            made = found(**typed)
        if not isinstance(made, BaseTarget):
            raise TargetError(
                f"{name} must return a target, such as an ol.Target, not {type(made).__name__}."
            )
        return _with_recipe(made, Recipe(name, typed))

    return make


def _like_default(parameter: inspect.Parameter, value: Any) -> Any:
    """Options from the command line arrive as text. They take the type of the parameter's default."""
    kind = type(parameter.default)
    if not isinstance(value, str) or kind not in (bool, int, float):
        return value
    try:
        return SWITCH[value.lower()] if kind is bool else kind(value)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise TargetError(f"The option {parameter.name} takes {wanted}, not {value!r}.") from None


def _with_recipe(target: BaseTarget, recipe: Recipe) -> BaseTarget:
    if lacking := [part for part in ("name", "engine") if not hasattr(target, part)]:
        raise TargetError(f"The target {recipe.name} must have the attribute {listing(lacking)}.")
    own = copy.copy(target)
    vars(own)["_recipe"] = recipe
    if isinstance(own, Target):
        vars(own)["options"] = {**recipe.settings, **own.options}
    return own
