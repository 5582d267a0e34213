"""Download what a target needs beyond the Python packages."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("component", help="the backend to set up, as `offloadlab targets` advises: acl, say")


def run(args: argparse.Namespace) -> int:
    from offloadlab import backends

    backends.setup(args.component)(lambda line: print(line, flush=True))
    return 0
