"""Download what a target needs beyond the Python packages."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "component",
        choices=["acl"],
        help="acl: the Arm Compute Library, from Debian's arm64 packages, into your cache folder",
    )


def run(args: argparse.Namespace) -> int:
    from offloadlab.workers import acl_setup, armnn

    armnn.set_up(lambda line: print(line, flush=True))
    print(f"Ready in {acl_setup.home()}. The targets acl and armnn run on it.")
    return 0
