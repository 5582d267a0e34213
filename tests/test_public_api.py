"""What programs may rely on. Lines may be added to public_api.txt; removing or changing one is a break.

`python -m tests.test_public_api` writes the list again.
"""

import argparse
import inspect
import json
from pathlib import Path

import pytest

import offloadlab as ol
from offloadlab import backends
from offloadlab.cli import build_parser

HERE = Path(__file__).parent
LISTING = HERE / "public_api.txt"
# Types that functions return, whose constructors are not public.
NOT_CALLED = {"Check", "Comparison", "Fidelity", "Graph", "Plan", "Value", "__version__"}


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    spelled = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return f"{name}{spelled}"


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


def flags():
    (commands,) = (
        action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)
    )
    for name, command in commands.choices.items():
        for action in command._actions[1:]:
            flag = action.option_strings[-1] if action.option_strings else action.dest.upper()
            yield f"offloadlab {name} {flag}"
        yield f"offloadlab {name}"


def listing():
    return [*functions(), *options(), *flags()]


def test_functions_targets_and_flags_are_as_listed():
    assert listing() == LISTING.read_text("utf-8").splitlines()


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
