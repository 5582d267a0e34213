"""One module per accelerator, found by its name and imported on first use.

A module's `TARGETS` maps each target name to a function whose keyword parameters are that target's
options. A target's name starts with its module's: "ethos-u55-128" is in `ethos_u`.
"""

import difflib
import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.partitioning import BaseTarget

Factory = Callable[..., BaseTarget]


def target(name: str, /, **options: Any) -> BaseTarget:
    """The built-in target of that name. `offloadlab targets` lists them, with their options."""
    factory = _factories(str(name).replace("-", "_")).get(name) if isinstance(name, str) else None
    if factory is None:
        known = list(all_factories())
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(str(name), known, 1))
        raise TargetError(f"There is no target {name!r}.{guess} The targets are {listing(known)}.")
    accepted = option_names(factory)
    if unknown := [option for option in options if option not in accepted]:
        offer = f"Its options are {listing(accepted)}." if accepted else "It takes no options."
        raise TargetError(f"{name} has no option {listing(map(repr, unknown), 'or')}. {offer}")
    return factory(**options)


def option_names(factory: Factory) -> list[str]:
    return list(inspect.signature(factory).parameters)


def all_factories() -> dict[str, Factory]:
    return _factories(None)


def _factories(wanted: str | None) -> dict[str, Factory]:
    stems = [module.name for module in pkgutil.iter_modules(__path__)]
    modules = (import_module(f"{__name__}.{s}") for s in stems if wanted is None or wanted.startswith(s))
    return {name: factory for module in modules for name, factory in getattr(module, "TARGETS", {}).items()}
