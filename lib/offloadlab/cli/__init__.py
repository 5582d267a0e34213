"""The command line. Each module here is one command: a docstring, `configure` and `run`.

Commands import the library inside `run`, so that --help is instant.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from offloadlab.base.errors import Error

BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except Error as error:
        print(f"offloadlab: {error}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError as error:
        print(f"offloadlab: Out of memory. {error}".rstrip(), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("offloadlab: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="offloadlab",
        description="Will my model run on this accelerator, and is it still right?",
        epilog="Exit status: 0 passed; 1 not passed, or a regression; 2 bad input or set-up.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in (module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"):
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser
