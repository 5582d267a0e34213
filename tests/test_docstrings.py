"""Shift-Tab on a public name explains every parameter and the result, and the examples are true."""

import doctest
import inspect
import re
import runpy
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from IPython.core.oinspect import Inspector, OInfo

import offloadlab as ol
from offloadlab.base.docstrings import attributes, entries, sections
from tests.support.needs import ROOT
from tests.test_public_api import ATTRIBUTES, NOT_CALLED, values  # noqa: F401

REFERENCE = runpy.run_path(str(ROOT / "docs/make_api.py"))
CLASSES = REFERENCE["classes"]()
EXPORTED = REFERENCE["exported"]()
FUNCTIONS = {name: member for name, member in EXPORTED.items() if inspect.isfunction(member)} | {
    name: method for cls in CLASSES.values() for name, method in REFERENCE["methods"](cls).items()
}
WITH_EXAMPLES = {name: item for name, item in (FUNCTIONS | CLASSES).items() if "Example" in sections(item)}


def parameter_names(function):
    return [parameter.name for parameter in REFERENCE["parameters"](function)]


def described(documented, title):
    items = entries(sections(documented).get(title, ""))
    return [name.lstrip("*") for names, text in items.items() if text for name in names.split(", ")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_explains_each_parameter_and_its_result(name):
    function = FUNCTIONS[name]
    assert sections(function)[""]
    assert sorted(described(function, "Args")) == sorted(parameter_names(function))
    result = REFERENCE["returned_type"](function).strip("'")
    assert bool(sections(function).get("Returns")) == (result != "None")


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_explains_its_arguments_and_has_the_attributes_that_it_lists(name):
    cls = CLASSES[name]
    assert sections(cls)[""]
    if cls in EXPORTED.values() and name not in NOT_CALLED:
        explained = described(cls, "Args") or described(cls, "Attributes")
        assert set(parameter_names(cls)) <= set(explained)
    assert attributes(cls) or described(cls, "Args") or described(cls, "Methods")
    declared = {field for base in cls.__mro__ for field in inspect.get_annotations(base)}
    assert set(attributes(cls)) <= {*dir(cls), *declared}


def test_every_class_that_is_exported_or_returned_has_an_entry():
    named = {
        vars(sys.modules[function.__module__]).get(word)
        for function in FUNCTIONS.values()
        for word in re.findall(r"\w+", REFERENCE["returned_type"](function))
    }
    found = {item for item in (*named, *EXPORTED.values()) if inspect.isclass(item)}
    ours = {cls for cls in found if cls.__module__.startswith("offloadlab") and not issubclass(cls, ol.Error)}
    assert ours - set(CLASSES.values()) == set()


@pytest.mark.parametrize("kind", ATTRIBUTES)
def test_the_released_attributes_are_documented(values, kind):  # noqa: F811
    cls = type(values[kind])
    assert set(ATTRIBUTES[kind].split()) <= {*attributes(cls), *described(cls, "Methods")}


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("ol.load", "shapes: Shapes for inputs"),
        ("result.verdict", '"exact", "rounding"'),
        ("row.placement", '"accelerator", "host"'),
        ("advice.what_if", "host: The indices"),
    ],
)
def test_shift_tab_shows_the_help(values, expression, wanted):  # noqa: F811
    owner, name = expression.split(".")
    parent = ol if owner == "ol" else values[owner]
    member = getattr(parent, name)
    found = OInfo(ismagic=False, isalias=False, found=True, namespace=None, parent=parent, obj=member)
    assert wanted in Inspector(theme_name="nocolor").info(member, expression, found)["docstring"]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs_and_gives_what_it_shows(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OFFLOADLAB_CACHE", str(tmp_path))
    names = {"ol": ol, "ops": ol.ops, "np": np}
    example = doctest.DocTestParser().get_doctest(
        sections(WITH_EXAMPLES[name])["Example"], names, name, None, 0
    )
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed, "".join(report)
