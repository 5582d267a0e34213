"""List each target, the engine it has on this machine, and what is missing."""

import argparse
import textwrap


def configure(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def run(args: argparse.Namespace) -> int:
    from offloadlab import backends
    from offloadlab.base.errors import Error

    # Configurations of one accelerator say the same, and are listed together.
    names_by_lines: dict[tuple[str, ...], list[str]] = {}
    for name in backends.names():
        options = ""
        try:
            factory = backends.factory(name)
            options = ", ".join(backends.option_names(factory))
            engine = factory().engine.info()
            lines = [f"engine: {engine}", engine.note]
        except Error as error:
            lines = [f"not available: {error}"]
        names_by_lines.setdefault((*lines, options and f"options: {options}"), []).append(name)
    for description, names in names_by_lines.items():
        print(", ".join(names))
        for line in filter(None, description):
            print(textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="      "))
    return 0
