"""One module per accelerator, found by its name and imported on first use.

A module's `TARGETS` maps each target name to a function whose keyword parameters are that target's
options. A target's name starts with its module's: "ethos-u55-128" is in `ethos_u`.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from offloadlab.base.errors import TargetError
from offloadlab.base.words import guess, listing
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget

Factory = Callable[..., BaseTarget]


def target(name: str, /, **options: Any) -> BaseTarget:
    """The built-in target of that name. `offloadlab targets` lists them, with their options."""
    make = factory(name)
    accepted = option_names(make)
    if unknown := [option for option in options if option not in accepted]:
        offer = f"Its options are {listing(accepted)}." if accepted else "It takes no options."
        raise TargetError(f"{name} has no option {listing(map(repr, unknown), 'or')}. {offer}")
    return make(**options)


def chosen(graph: Graph, name: str | None, options: Mapping[str, Any]) -> BaseTarget:
    """The named target or, without a name, the one that suits the model and the options."""
    if name is None and options.get("compiled"):
        from offloadlab.targets.ethos_u import accelerator_of

        name = accelerator_of(options["compiled"])
    if name is None and graph.origin.format != "onnx" and not options and not find_spec("ethosu"):
        from offloadlab.targets.xnnpack import Xnnpack

        return Xnnpack(
            notes=("The target is xnnpack, because ethos-u55-128 needs the package ethos-u-vela.",)
        )
    default = "onnxruntime" if graph.origin.format == "onnx" else "ethos-u55-128"
    return target(default if name is None else name, **options)


def factory(name: str) -> Factory:
    if isinstance(name, str) and (found := _factories(name.replace("-", "_")).get(name)):
        return found
    known = list(all_factories())
    raise TargetError(f"There is no target {name!r}.{guess(name, known)} The targets are {listing(known)}.")


def option_names(make: Factory) -> list[str]:
    return list(inspect.signature(make).parameters)


def all_factories() -> dict[str, Factory]:
    return _factories(None)


def _factories(wanted: str | None) -> dict[str, Factory]:
    stems = [module.name for module in pkgutil.iter_modules(__path__)]
    modules = (import_module(f"{__name__}.{s}") for s in stems if wanted is None or wanted.startswith(s))
    return {name: make for module in modules for name, make in getattr(module, "TARGETS", {}).items()}
