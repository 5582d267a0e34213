"""The command line. Each module here is one command: a docstring, `configure` and `run`.

Commands import the library inside `run`, so that --help is instant.
"""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from importlib import import_module

from offloadlab.base import startup
from offloadlab.base.errors import Error
from offloadlab.cli._output import Output, ReaderGoneError

BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        startup.shorten()
    words = sys.argv[1:] if arguments is None else arguments
    output, errors = Output(sys.stdout, words), Output(sys.stderr, words)

    def failed(message: str, status: int = BAD_INPUT) -> int:
        with suppress(Error):
            print(f"offloadlab: {message}".rstrip(), file=errors, flush=True)
        return status

    try:
        with redirect_stdout(output), ExitStack() as at_end:
            at_end.callback(output.flush)
            # Later, progress bars need control characters there.
            with redirect_stderr(errors):
                args = build_parser().parse_args(words)
            return int(args.run(args))
    except ReaderGoneError:
        return BAD_INPUT
    except Error as error:
        return failed(str(error))
    except MemoryError as error:
        return failed(f"Out of memory. {error}")
    except KeyboardInterrupt:
        return failed("interrupted", INTERRUPTED)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="offloadlab",
        description="Will my model run on this accelerator, and is it still right?",
        epilog="Exit status: 0 passed; 1 not passed, or a regression; 2 bad input or set-up.",
    )
    # From Python 3.14 on, help has colours, whose codes `Output` would spell out.
    vars(parser)["color"] = False
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in (module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"):
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser
