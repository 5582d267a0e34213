"""What programs may rely on: everything in a release's list must still be accepted.

public_api.txt is today's list, so that a change to it shows in review. `python -m tests.test_public_api`
writes it again, and a release copies it to stored/.
"""

import argparse
import inspect
import json
import math
from pathlib import Path

import pytest

import offloadlab as ol
from offloadlab import backends
from offloadlab.cli import build_parser

HERE = Path(__file__).parent
LISTING = HERE / "public_api.txt"
RELEASED = (HERE / "stored/release_0.1.0_api.txt").read_text("utf-8").splitlines()
# Types that functions return, whose constructors are not public.
NOT_CALLED = {"Check", "Comparison", "Fidelity", "Graph", "Plan", "Value", "__version__"}


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def functions():
    for name in ol.__all__:
        member = getattr(ol, name)
        if inspect.ismodule(member):
            yield from (call(f"ol.{name}.{inner}", getattr(member, inner)) for inner in member.__all__)
        else:
            yield f"ol.{name}" if name in NOT_CALLED or name.endswith("Error") else call(f"ol.{name}", member)
    yield call("ol.Device.load", ol.Device.load)


def options():
    for name, factory in backends.all_factories().items():
        yield " ".join(["target", name, *backends.option_names(factory)])


def commands():
    (found,) = (
        action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)
    )
    return found.choices


def names_of(action):
    return action.option_strings or [action.dest.upper()]


def flags():
    for name, command in commands().items():
        for action in command._actions[1:]:
            yield f"offloadlab {name} {names_of(action)[-1]}"
        yield f"offloadlab {name}"


def listing():
    return [*functions(), *options(), *flags()]


def test_functions_targets_and_flags_are_as_listed():
    assert listing() == LISTING.read_text("utf-8").splitlines()


def parameters_in(line):
    text = line[line.index("(") + 1 : -1].replace("<factory>", "...")
    return inspect.signature(eval(f"lambda {text}: None", {"inf": math.inf})).parameters


def breaks(released, today):
    """The parameters whose change could break a call that was written for the released signature."""
    old, new = parameters_in(released), parameters_in(today)

    def is_kept(was):
        now = new.get(was.name)
        if now is None or now.kind not in (was.kind, now.POSITIONAL_OR_KEYWORD):
            return False
        by_position = was.kind in (was.POSITIONAL_ONLY, was.POSITIONAL_OR_KEYWORD, was.VAR_POSITIONAL)
        if by_position and list(old).index(was.name) != list(new).index(was.name):
            return False
        return was.default is was.empty or was.default == now.default

    def is_required(now):
        return now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD)

    changed = [name for name, was in old.items() if not is_kept(was)]
    return changed + [name for name, now in new.items() if name not in old and is_required(now)]


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        ("f(a, b=1, *, c=2)", []),
        ("f(a=0, b=1, d=3, c=2, *, e=4, **more)", []),
        ("f(a, *, c=2)", ["b"]),
        ("f(x, b=1, *, c=2)", ["a", "x"]),
        ("f(a, d=3, b=1, *, c=2)", ["b"]),
        ("f(a, *, b=1, c=2)", ["b"]),
        ("f(a, /, b=1, *, c=2)", ["a"]),
        ("f(a, b=5, *, c)", ["b", "c"]),
        ("f(a, b=1, *, c=2, d)", ["d"]),
    ],
)
def test_only_optional_parameters_may_be_added(today, broken):
    assert breaks("f(a, b=1, *, c=2)", today) == broken


def test_every_released_signature_is_still_accepted():
    today = {line.partition("(")[0]: line for line in functions()}
    for line in (line for line in RELEASED if line.startswith("ol.")):
        name = line.partition("(")[0]
        assert name in today
        if "(" in line:
            assert breaks(line, today[name]) == [], f"{line} has become {today[name]}"


def test_every_released_target_still_takes_its_options_and_needs_none():
    for _, name, *released in (line.split() for line in RELEASED if line.startswith("target ")):
        accepted = inspect.signature(backends.factory(name))
        accepted.bind(**dict.fromkeys(released))
        accepted.bind()


def test_every_released_command_still_takes_its_flags_and_needs_no_new_one():
    released = {}
    for _, command, *flag in (line.split() for line in RELEASED if line.startswith("offloadlab ")):
        released.setdefault(command, set()).update(flag)
    for command, wanted in released.items():
        actions = commands()[command]._actions
        assert wanted <= {name for action in actions for name in names_of(action)}, command
        assert all(wanted.intersection(names_of(action)) for action in actions if action.required), command


@pytest.fixture(scope="module")
def values():
    graph = ol.load(ol.examples.model())
    plan = ol.partition(graph, "xnnpack")
    result = ol.compare(ol.inject(plan, 1, lambda y: y + 9))
    advice = ol.advise(plan)
    return {
        "graph": graph,
        "value": graph.inputs[0],
        "plan": plan,
        "region": plan.regions[0],
        "row": plan.operators[-1],
        "result": result,
        "operator": result.operators[0],
        "output": result.outputs[0],
        "case": ol.reduce(result),
        "advice": advice,
        "suggestion": advice[0],
        "what_if": advice.what_if([0]),
        "changes": ol.regressions(result, result),
        "picture": ol.draw(graph),
    }


ATTRIBUTES = {
    "graph": "inputs outputs",
    "value": "name shape dtype quant is_constant",
    "plan": "graph regions operators cost boundary_bytes notes",
    "region": "graph inputs outputs target to_json artifact",
    "row": "index op name placement region reasons",
    "result": "passed verdict answer culprits operators outputs plan to_dict to_frame save",
    "operator": "index op name placement region reasons local_error accumulated_error biased cycles",
    "output": "name error",
    "case": "graph inputs result save",
    "advice": "what_if to_frame",
    "suggestion": "problem remedy operators regions_saved boundary_bytes_saved compute_gained pin",
    "what_if": "before after figures",
    "changes": "passed worse other",
    "picture": "svg save",
}


@pytest.mark.parametrize("kind", ATTRIBUTES)
def test_what_the_functions_return_keeps_its_attributes(values, kind):
    assert [name for name in ATTRIBUTES[kind].split() if not hasattr(values[kind], name)] == []


def fields(record, path=""):
    if isinstance(record, dict):
        return {
            field
            for key, item in record.items()
            for field in (f"{path}.{key}", *fields(item, f"{path}.{key}"))
        }
    return {field for item in record for field in fields(item, path)} if isinstance(record, list) else set()


def test_a_stored_result_of_format_1_is_still_a_baseline_and_no_field_has_gone():
    stored = HERE / "stored/result_format_1.json"
    result = ol.compare(
        ol.partition(ol.load(ol.examples.model()), "ethos-u55-128"), ol.examples.dataset(limit=5)
    )
    assert ol.regressions(result, stored).passed
    assert fields(json.loads(stored.read_text())) - fields(result.to_dict()) == set()


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n", encoding="utf-8")
