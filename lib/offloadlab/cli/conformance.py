"""Test a backend on generated models, and reduce each kind of failure to a bug report."""

import argparse

from offloadlab.base.files import write_atomically
from offloadlab.cli._shared import TARGET_HELP, assignment, check_destinations


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, metavar="T", help=TARGET_HELP)
    add("--option", type=assignment, action="append", metavar="KEY=VALUE", help="an option of the target")
    add("--cases", type=int, default=200, metavar="N", help="how many models to run (default: 200)")
    add("--seed", type=int, default=0, metavar="S", help="the same seed gives the same models (default: 0)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead of in local processes")
    add("--out", metavar="FOLDER", help="a new or empty folder for junit.xml and a bug report for each cause")
    add("--summary", metavar="FILE.md", help="a short verdict, for a pull request or a job summary")


def run(args: argparse.Namespace) -> int:
    from offloadlab import backends
    from offloadlab.tools.conformance.findings import Findings
    from offloadlab.tools.conformance.run import conformance
    from offloadlab.views.tables import conformance as view

    options = dict(args.option or ())
    check_destinations({"--summary": args.summary}, [args.target.rpartition(":")[0], *options.values()])
    target = backends.target(args.target, **options)
    found = Findings(conformance(target, args.cases, args.seed, folder=args.out, scheduler=args.scheduler))
    print(view.text(found))
    if args.summary:
        write_atomically(args.summary, view.summary(found))
    return 0 if found.passed else 1
