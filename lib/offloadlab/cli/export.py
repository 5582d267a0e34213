"""Check a model and, if it passes, write the folder that a firmware team needs."""

import argparse

from offloadlab.base.errors import InputError, UnsupportedError
from offloadlab.base.files import new_folder, user_path
from offloadlab.cli import check


def configure(parser: argparse.ArgumentParser) -> None:
    check.configure(parser)
    add = parser.add_argument_group("the folder").add_argument
    add("--out", required=True, metavar="FOLDER", help="a new or empty folder")
    add("--name", metavar="NAME", help="what files and identifiers start with (default: the model's name)")
    add("--samples", type=int, metavar="N", help="the most test vectors (default: 4, or 64 frames)")


def run(args: argparse.Namespace) -> int:
    from offloadlab.reports.firmware import export
    from offloadlab.views.terminal import wrapped

    folder, checks = new_folder(args.out), []
    for path in filter(None, (args.json, args.report, args.summary)):
        if user_path(path).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} would lie in the folder, which gets a result and a report of its own.")

    def result_of(parameters: check.Record) -> check.Record:
        checks.append(check.checked(parameters))
        if args.report:
            check.with_report(parameters, args.report)
        return checks[0].result.to_dict()

    if status := check.conclude(args, result_of):
        print("\nNothing was exported.")
        return status
    try:
        firmware = export(checks[0], args.out, name=args.name, samples=args.samples)
    except UnsupportedError as error:
        if checks[0].result.plan.deployment is None:
            raise
        # The command was sound, and it is the model that cannot ship.
        print("", wrapped([str(error)]), sep="\n")
        return 1
    print("", wrapped(str(firmware).split("\n")), sep="\n")
    return 0
