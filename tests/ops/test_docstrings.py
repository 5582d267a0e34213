"""Every builder explains itself, to Shift-Tab and to an editor that only reads the source."""

import doctest
import inspect
import re

import jedi
import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.needs import ROOT


@pytest.mark.parametrize("name", ops.__all__)
def test_each_parameter_and_the_result_are_explained_and_the_example_holds(name):
    builder = getattr(ops, name)
    text = inspect.getdoc(builder)
    arguments = re.search(r"\n\nArgs:\n(.*?)\n\nReturns:\n    \S", text, re.S)[1]
    assert re.findall(r"^    (\w+): \S", arguments, re.M) == list(inspect.signature(builder).parameters)
    example = doctest.DocTestParser().get_doctest(text, {"ol": ol, "ops": ops, "np": np}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", ["relu", "add", "conv2d"])
def test_an_editor_sees_the_signature_and_the_summary(name):
    source, project = f"from offloadlab import ops\nops.{name}", jedi.Project(ROOT / "lib")
    builder, here = getattr(ops, name), jedi.InterpreterEnvironment()
    (signature,) = jedi.Script(source + "(", project=project, environment=here).get_signatures()
    assert [parameter.name for parameter in signature.params] == list(inspect.signature(builder).parameters)
    (found,) = jedi.Script(source, project=project, environment=here).help()
    assert builder.__doc__.splitlines()[0] in found.docstring()
