"""One folder or file per accelerator, found by its name and imported on first use.

A backend's module declares what it has, and no other file lists it:

    TARGETS          for each target name, a function whose keyword parameters are the target's options
    COMPILED_FILES   optional: for each kind of file that holds its compiled code, how to recognise and run it
    SETUP            optional: a function that installs what it needs, for `offloadlab setup NAME`

`outside` finds the targets of other people's modules, files and packages.
"""

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from offloadlab import formats
from offloadlab.backends import outside
from offloadlab.backends.outside import Factory
from offloadlab.base.errors import InputError, TargetError
from offloadlab.base.words import guess, listing
from offloadlab.ir import OPAQUE, Graph
from offloadlab.partitioning import BaseTarget, CompiledFiles

Setup = Callable[[Callable[[str], None]], None]
"""Takes a function with which it reports its progress, a line at a time."""


def target(name: str, /, **options: Any) -> BaseTarget:
    """A target by its name, with its options set.

    Args:
        name: One of the names that `offloadlab targets` lists, or "module:name" or "file.py:name" for a
            target of your own, or for a function that makes one. That module or file is run.
        **options: The target's options, which the same command lists.

    Returns:
        A target to pass wherever a target's name would go.

    Example:
        >>> ol.target("ethos-n78", driver="21.08").settings["driver"]
        '21.08'
    """
    make = factory(name)
    accepted = option_names(make)
    if unknown := [option for option in options if option not in accepted]:
        offer = f"Its options are {listing(accepted)}." if accepted else "It takes no options."
        raise TargetError(f"{name} has no option {listing(map(repr, unknown), 'or')}. {offer}")
    return make(**options)


def chosen(graph: Graph, name: str | None, options: Mapping[str, Any]) -> BaseTarget:
    """The named target or, without a name, the one that suits the model and the options."""
    if name is not None:
        return target(name, **options)
    if options.get("compiled"):
        model = formats.load(options["compiled"])
        if (compiler := compiled_by(model)) and (name := compiler.target_of(model)):
            return target(name, **options)
    default = formats.of(graph).default_target
    if default.startswith("ethos-u") and not options and not find_spec("ethosu"):
        from offloadlab.backends.xnnpack import Xnnpack

        return Xnnpack(notes=(f"The target is xnnpack, because {default} needs the package ethos-u-vela.",))
    return target(default, **options)


def factory(name: str) -> Factory:
    is_text = isinstance(name, str)
    # Most targets are named after their backend, so the others need not be imported.
    for backend in _backends(name.replace("-", "_")) if is_text and ":" not in name else ():
        if name in getattr(backend, "TARGETS", {}):
            return backend.TARGETS[name]
    if is_text and (found := outside.factory(name)):
        return found
    if is_text and name.endswith(".py"):
        raise TargetError(f"Name the target within that file too, as in {name}:my_npu.")
    known = names()
    # Other numbers, or more than a slip in the letters, mean another chip.
    alike = [other for other in known if re.findall(r"\d+", other) == re.findall(r"\d+", str(name))]
    offer = guess(str(name).lower(), alike, likeness=0.8)
    raise TargetError(f"There is no target {name!r}.{offer} The targets are {listing(known)}.")


def option_names(make: Factory) -> list[str]:
    parameters = inspect.signature(make).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def names() -> list[str]:
    """The built-in targets, then those of installed packages. No such package is imported for it."""
    return list(dict.fromkeys([*all_factories(), *outside.installed_names()]))


def all_factories() -> dict[str, Factory]:
    """Of the built-in targets."""
    return {name: make for backend in _backends() for name, make in getattr(backend, "TARGETS", {}).items()}


def compiled_by(graph: Graph) -> CompiledFiles | None:
    """The compiler whose output this model is, if it is any backend's."""
    # In other formats, compiled code stands in a custom operator, and most models have none.
    if not formats.of(graph).is_compiled and not any(node.op == OPAQUE for node in graph.nodes):
        return None
    known = (kind for backend in _backends() for kind in getattr(backend, "COMPILED_FILES", ()))
    return next((compiler for compiler in known if compiler.recognises(graph)), None)


def with_sources(graph: Graph, tosa: Any) -> Graph:
    """A compiled program with the graphs that its parts were compiled from, if their paths are given."""
    if tosa is None:
        return graph
    if (compiler := compiled_by(graph)) is None or compiler.with_sources is None:
        raise InputError(
            f"TOSA files belong to an ExecuTorch program (.pte), and {graph.origin.name or 'this model'} is "
            f"{formats.of(graph).title}. To check a TOSA file alone, give it as the model."
        )
    return compiler.with_sources(graph, tosa)


def check_is_source(graph: Graph) -> None:
    if (compiler := compiled_by(graph)) and compiler.with_sources:
        raise TargetError(
            f"{compiler.name} has already compiled this model, so its placement is fixed. Change the model "
            "that it came from, and export that again."
        )
    if compiler:
        raise TargetError(
            f"{compiler.name} has already compiled this model, so there is nothing left to partition. ol.run "
            "executes it, and `offloadlab check SOURCE --compiled THIS_FILE` verifies it against its source."
        )


def setup(name: str) -> Setup:
    """What installs the programs that a backend needs."""
    known = {b.__name__.rpartition(".")[2]: b.SETUP for b in _backends() if hasattr(b, "SETUP")}
    if name not in known:
        raise InputError(f"There is nothing called {name!r} to set up. Choose {listing(known, 'or')}.")
    return known[name]


def _backends(likely: str = "") -> Iterator[ModuleType]:
    """Each backend's module. One whose name `likely` starts with comes first."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    for name in sorted(names, key=lambda name: not likely.startswith(name)):
        yield import_module(f"{__name__}.{name}")
