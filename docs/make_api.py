"""Writes docs/api.md from the docstrings of the public names: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import offloadlab as ol
from offloadlab.base.docstrings import PUBLIC_CLASSES, entries, sections

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Written by `python docs/make_api.py` from the docstrings, which Shift-Tab shows in JupyterLab. What is listed
here is public, and any other module or attribute may change. The package ships its type annotations, and
`ol.__version__` is its version. The examples assume:

```python
import numpy as np
import offloadlab as ol
from offloadlab import ops
```"""
BUILDER = "## ol.ops\n\n[Operators](operators.md#builder) lists the functions that build a graph."


def namespaces():
    """The package and its public modules, each with its public members by their full names."""
    members = {f"ol.{name}": getattr(ol, name) for name in ol.__all__}
    modules = {name: member for name, member in members.items() if inspect.ismodule(member)}
    inner = {
        prefix: {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
        for prefix, module in modules.items()
    }
    return {"ol": members, **inner}


def exported():
    return {name: member for members in namespaces().values() for name, member in members.items()}


def classes():
    """By name. Importing every public name has also imported the classes of what they return."""
    exported()
    return {cls.__name__: cls for cls in sorted(PUBLIC_CLASSES, key=lambda cls: cls.__name__)}


def methods(cls):
    return {
        f"{cls.__name__}.{name}": getattr(cls, name) for name in entries(sections(cls).get("Methods", ""))
    }


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


def returned_type(function):
    return inspect.formatannotation(inspect.signature(function).return_annotation)


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def call(name, function):
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters(function)])
    text = textwrap.fill(f"{name}{bare}".replace("<factory>", "..."), 100, subsequent_indent="    ")
    return f"```python\n{text}\n```"


def bullets(title, section):
    items = [f"- `{name}`: {description}" for name, description in entries(section).items()]
    return "\n".join([f"**{title}**", "", *items])


def description(member):
    """A docstring as Markdown blocks. Methods are left out, since each has an entry of its own."""
    for title, text in sections(member).items():
        if title in ("Args", "Attributes", "Raises"):
            yield bullets("Parameters" if title == "Args" else title, text)
        elif title == "Returns":
            named = [name for name in re.findall(r"\w+", returned_type(member)) if name in classes()]
            types = f" ({', '.join(map(link, named))})" if named else ""
            yield f"**Returns**{types}: {text}"
        elif title == "Example":
            yield f"```pycon\n{text}\n```"
        elif title != "Methods":
            yield text


def function_entry(name, function, heading="###"):
    # Anchors have no dots, so Engine.info would take that of the class EngineInfo.
    clashes = name.lower().replace(".", "") in map(str.lower, classes())
    return [f"{heading} {name}{' (method)' * clashes}", call(name, function), *description(function)]


def class_entry(cls):
    blocks = [f"### {cls.__name__}"]
    if name := next((name for name, member in exported().items() if member is cls), None):
        blocks.append(call(name, cls) if "Args" in sections(cls) else f"Exported as `{name}`.")
    blocks += description(cls)
    for name, method in methods(cls).items():
        blocks += function_entry(name, method, "####")
    return blocks


def page():
    contents, blocks = [], []
    for prefix, members in namespaces().items():
        if prefix == "ol.ops":
            blocks.append(BUILDER)
            continue
        functions = {name: member for name, member in members.items() if inspect.isfunction(member)}
        contents.append(f"| {link(prefix)} | {', '.join(map(link, functions))} |")
        blocks.append(f"## {prefix}")
        if prefix != "ol":
            blocks += description(exported()[prefix])
        blocks += [block for name, function in functions.items() for block in function_entry(name, function)]
    contents.append(f"| [Classes](#classes) | {', '.join(map(link, classes()))} |")
    blocks += ["## Classes", *(block for cls in classes().values() for block in class_entry(cls))]
    errors = {name: member for name, member in exported().items() if name.endswith("Error")}
    blocks += ["## Errors", "\n".join(f"- `{name}`: {error.__doc__}" for name, error in errors.items())]
    table = "\n".join(["| Section | Holds |", "|---|---|", *contents])
    return "\n\n".join([INTRODUCTION, table, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
