"""Download what a target needs beyond the Python packages."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("component", help="a backend that `offloadlab targets` says to set up, such as acl")


def run(args: argparse.Namespace) -> int:
    from offloadlab import backends

    backends.setup(args.component)(lambda line: print(line, flush=True))
    return 0
