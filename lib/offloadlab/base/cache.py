"""The one cache for prepared kernels and compiled programs."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, TypeVar

Options = ParamSpec("Options")
Result = TypeVar("Result")
Owner = TypeVar("Owner", bound="Caching")


class Caching:
    """An immutable value that keeps what is compiled from it, for as long as it lives itself.

    A weak mapping would not do: a compiled program refers to its graph, and would keep its own key alive.
    """

    @functools.cached_property
    def cache(self) -> dict[Hashable, Any]:
        return {}


def cached(
    function: Callable[Concatenate[Owner, Options], Result],
) -> Callable[Concatenate[Owner, Options], Result]:
    """Calls `function` once for each owner and set of further arguments, which must be hashable."""

    @functools.wraps(function)
    def look_up(owner: Owner, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        key = (function, *args, *kwargs.items())
        if key not in owner.cache:
            owner.cache[key] = function(owner, *args, **kwargs)
        result: Result = owner.cache[key]
        return result

    return look_up
