"""Open JupyterLab on the notebooks."""

import argparse
import os
import sys
from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.files import shipped, user_path
from offloadlab.base.words import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=user_path,
        metavar="DIR",
        help="where to work; notebooks that it lacks are copied there, and none is overwritten "
        "(default: a checkout's own notebooks, else ./offloadlab-notebooks)",
    )
    parser.add_argument(
        "--port", type=int, help="the port on 127.0.0.1 (default: 8888, or the next free one)"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(args: argparse.Namespace) -> int:
    from offloadlab.reports import course

    if args.port is not None and not 0 <= args.port <= 65535:
        raise InputError(f"A port is a number up to 65535, not {args.port}.")
    own = shipped("notebooks")
    installed = (own.parent / "__init__.py").exists()
    folder = args.folder or (Path("offloadlab-notebooks") if installed else own)
    if copied := course.copy_missing(folder):
        print(f"Copied {count(len(copied), 'notebook')} to {folder}.", flush=True)
    options = [f"--ServerApp.root_dir={folder.resolve()}"]
    options += [f"--ServerApp.port={args.port}"] if args.port is not None else []
    options += ["--no-browser"] if args.no_browser else []
    # JupyterLab takes this process's place, so that Ctrl+C and signals reach it and nothing is left behind.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "offloadlab.reports.lab", *options])
