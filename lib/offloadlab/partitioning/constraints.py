"""Constraints on what a target takes. One object holds a check and its message, so they always agree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.units import Unit

Kind = Literal["limit", "dtype", "float", "operator", "pattern", "pinned", "pruned", "fails", "unknown"]
"""What sort of remedy a refusal has.

A property is out of range ("limit"); the element type is wrong ("dtype"), or is a float where only integers
are taken ("float"); the target lacks the operator ("operator"), or takes it only in a chain ("pattern"); the
caller asked for it ("pinned", "pruned"); the toolchain cannot compile a model that has it ("fails"); or it
gives no reason ("unknown").
"""
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DTYPES = (*_FLOATS, "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))


@public
@dataclass(frozen=True, repr=False)
class Refusal:
    """One reason why an operator is not on a target. It prints as its message.

    Attributes:
        message: The reason, as a sentence.
        rule: What was checked, such as "strides". Refusals with the same rule have a common cause.
        limit: What the target demands, as text, if that is known.
        found: What the operator has, as text, if that is known.
    """

    message: str
    rule: str = ""
    limit: str | None = None
    found: str | None = None
    kind: Kind = "limit"

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return repr(self.message)


Constraint = Callable[[Unit], Iterable[Refusal]]


def refusal(subject: str, found: Any, limit: str, allowed: Collection[Any] = ()) -> Refusal:
    """The usual sentence, as in "batch size=2, batch size must = 1". `allowed` lists what would have done."""
    value = formatted(found)
    return Refusal(
        f"{subject}={value}, {subject} must {limit}", subject, limit, value, kind_of(found, allowed)
    )


def kind_of(found: Any, allowed: Collection[Any]) -> Kind:
    if not isinstance(found, str) or found not in _DTYPES:
        return "limit"
    return "float" if found in _FLOATS and not any(choice in _FLOATS for choice in allowed) else "dtype"


def violations(constraints: Iterable[Constraint], unit: Unit) -> list[Refusal]:
    return [found for constraint in constraints for found in constraint(unit)]


@dataclass(frozen=True, eq=False)
class Requirement:
    """The common kind of constraint: something read from the unit must be within a limit."""

    subject: str
    read: Callable[[Unit], Any]
    holds: Callable[[Any], bool]
    limit: str
    allowed: Collection[Any] = ()

    def __call__(self, unit: Unit) -> tuple[Refusal, ...]:
        found = self.read(unit)
        return () if self.holds(found) else (refusal(self.subject, found, self.limit, self.allowed),)


@dataclass(frozen=True, eq=False)
class _Combined:
    parts: Sequence[Constraint]
    check: Constraint

    def __call__(self, unit: Unit) -> Iterable[Refusal]:
        return self.check(unit)


def declared(constraints: Iterable[Constraint]) -> Iterator[Requirement]:
    """The limits that are known without a unit. A plain function names its own only when it refuses."""
    for constraint in constraints:
        if isinstance(constraint, Requirement):
            yield constraint
        elif isinstance(constraint, _Combined):
            yield from declared(constraint.parts)


def when(applies: Callable[[Unit], bool], *constraints: Constraint) -> Constraint:
    """Constraints that hold for some units only."""
    return _Combined(constraints, lambda unit: violations(constraints, unit) if applies(unit) else ())


def in_stages(first: Sequence[Constraint], then: Sequence[Constraint]) -> Constraint:
    """`then` is examined only once all of `first` holds, so it may rely on that."""
    return _Combined((*first, *then), lambda unit: violations(first, unit) or violations(then, unit))


def require(
    subject: str,
    read: Callable[[Unit], Any],
    *,
    equals: Any = None,
    one_of: Collection[Any] | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Constraint:
    """A constraint for `ol.pattern`, which also writes its own refusal.

    Give `equals`, or `one_of`, or one or both of the bounds.

    Args:
        subject: What is checked, as the refusal should name it.
        read: A function from the matched unit to the value to check.
        equals: The one value that is allowed.
        one_of: The values that are allowed.
        at_least: A lower bound. For a tuple it applies to each item.
        at_most: An upper bound. For a tuple it applies to each item.

    Returns:
        A function from a unit to its refusals, such as "strides=[3, 3], strides must be <= 2".

    Example:
        >>> int8 = ol.require("dtype", lambda unit: unit.result.dtype, equals="int8")
        >>> npu = ol.Target("my-npu", [ol.pattern("relu", int8)])
        >>> ol.partition(ol.graph(ops.relu(ol.input("x", (4,)))), npu).operators[0].reasons
        ("dtype='float32', dtype must = 'int8'",)
    """
    bounded = at_least is not None or at_most is not None
    if (equals is not None) + (one_of is not None) + bounded != 1:
        raise TargetError(f"The limit on {subject} needs one of equals=, one_of=, or at_least= and at_most=.")
    if equals is not None:
        return Requirement(subject, read, _among([equals]), f"= {formatted(equals)}", [_plain(equals)])
    if one_of is not None:
        choices = [_plain(choice) for choice in ([one_of] if isinstance(one_of, str) else one_of)]
        limit = f"be {'either ' if len(choices) > 1 else ''}{listing(choices, 'or')}"
        return Requirement(subject, read, _among(choices), limit, choices)

    def within(found: Any) -> bool:
        numbers = found if isinstance(found, tuple | list) else (found,)
        return all((at_least is None or n >= at_least) and (at_most is None or n <= at_most) for n in numbers)

    bounds = [f"{sign} {bound}" for sign, bound in ((">=", at_least), ("<=", at_most)) if bound is not None]
    return Requirement(subject, read, within, f"be {listing(bounds)}")


def _among(choices: Sequence[Any]) -> Callable[[Any], bool]:
    plain = [_plain(choice) for choice in choices]
    # Nearly all that is found is a name, a number or a tuple of those, which need no conversion.
    usual = [tuple(choice) if isinstance(choice, list) else choice for choice in plain]
    return lambda found: (type(found) in (str, int, tuple) and found in usual) or _plain(found) in plain


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def formatted(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float) else repr(_plain(value))
