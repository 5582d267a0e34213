"""Run notebooks with papermill, and write a report of each and an index."""

import argparse
from pathlib import Path

from offloadlab.base.files import user_path, write_atomically


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a notebook of the course, such as 01 or check, or your own .ipynb file (default: the course)",
    )
    parser.add_argument(
        "--out",
        type=user_path,
        default=Path("build", "notebooks"),
        metavar="DIR",
        help="where the HTML goes (default: %(default)s)",
    )
    parser.add_argument("--junit", type=user_path, metavar="FILE", help="also write the results as JUnit XML")


def run(args: argparse.Namespace) -> int:
    from offloadlab.reports import course, index, suite

    paths = course.find(args.names)
    width = max(len(path.stem) for path in paths)
    runs = []
    for finished in suite.run_all(paths, args.out):
        outcome = f"FAILED in {finished.failure}".replace("\n", "\n    ") if finished.failure else "passed"
        print(f"{finished.name:<{width}}  {finished.seconds:5.1f} s  {outcome}", flush=True)
        runs.append(finished)
    if args.junit:
        write_atomically(args.junit, suite.junit(runs))
    results = ["failed" if finished.failure else "passed" for finished in runs]
    print(f"{index.summary(results)} Reports: {args.out / 'index.html'}")
    return int(any(finished.failure for finished in runs))
