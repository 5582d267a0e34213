"""Partition a model, run accelerator and reference, and say whether the result is still right."""

import argparse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from offloadlab.base.errors import InputError
from offloadlab.base.files import write_atomically
from offloadlab.cli._shared import (
    TARGET_HELP,
    add_input_options,
    assignment,
    check_destinations,
    indices,
    numbers,
    plain_warnings,
)

if TYPE_CHECKING:
    from offloadlab.tools.check import Check

Record = Mapping[str, Any]

_DATASET_OPTIONS = ("classes", "limit", "resize", "channels", "layout", "mean", "std")
_BUDGET = ("sram", "flash", "fps", "clock")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a .tflite, .onnx, .pte or .tosa file (default: the bundled model)",
    )
    add(
        "--target",
        metavar="T",
        help=f"{TARGET_HELP} (default: ethos-u55-128 for TFLite, onnxruntime for ONNX)",
    )
    add("--option", type=assignment, action="append", metavar="KEY=VALUE", help="an option of the target")
    add_input_options(add)
    add("--signature", metavar="S", help="which of a TFLite file's signatures to take (default: the first)")
    add("--host", type=indices, default=[], metavar="I[,I…]", help="keep these operators on the host")
    add(
        "--tosa",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="the TOSA files of a .pte's delegates, or their folder",
    )
    add("--compiled", metavar="FILE", help="verify this already compiled file against MODEL")
    add("--device", metavar="FILE.json", help="run the engine on this device")
    add(
        "--no-weights",
        action="store_true",
        help="placement only, without an ONNX model's external data files",
    )

    add = parser.add_argument_group(
        "data (default: a seeded random sample, then patterns if it leaves operators idle)"
    ).add_argument
    add("--inputs", metavar="PATH", help=".npy, .npz, or a folder of arrays or images")
    add("--labels", metavar="PATH", help=".npy, text or CSV, for accuracy; 'none' ignores folder names")
    add("--classes", metavar="PATH", help="class names in the model's order, for labels that are names")
    add("--outputs", metavar="PATH", help="outputs recorded on hardware, compared instead of an engine's")
    add(
        "--sequence",
        action="store_true",
        help="the samples are successive frames, which carry the model's state",
    )
    add("--limit", type=int, metavar="N", help="use only the first N samples")
    add("--resize", metavar="HOW", help="how images are fitted to the input: stretch, crop or none")
    add("--channels", metavar="ORDER", help="the channel order that the model wants: RGB or BGR")
    add("--layout", metavar="LAYOUT", help="NHWC or NCHW, where the input's shape leaves it open")
    add("--mean", type=numbers, metavar="M[,M,M]", help="subtracted from each value")
    add("--std", type=numbers, metavar="S[,S,S]", help="divides each value, after --mean")
    add("--processes", type=int, metavar="N", help="share the samples among this many local processes")
    add("--scheduler", metavar="ADDRESS", help="or among the workers of this Dask cluster")

    add = parser.add_argument_group("what passes").add_argument
    add("--arithmetic", metavar="A", help="the reference's rounding: litert, tflite-micro, onnx or tvm")
    add("--atol", type=float, metavar="A", help="outputs must be within A + R × |reference|")
    add("--rtol", type=float, metavar="R")
    add(
        "--require-evidence",
        choices=("stand-in", "modelled", "simulated", "library"),
        metavar="E",
        help="fail on weaker evidence than this: stand-in < modelled < simulated < library",
    )
    add(
        "--min-agreement",
        type=float,
        metavar="F",
        help="both sides must name the same class on this share of samples",
    )
    add(
        "--allow-unchecked",
        action="store_true",
        help="pass although some offloaded operators could not be compared",
    )
    add("--baseline", metavar="FILE.json", help="fail if anything got worse than in this earlier result")
    add("--margin", type=float, default=0.05, metavar="M", help="the growth allowed (default: 0.05)")

    add = parser.add_argument_group("what the board has").add_argument
    add("--sram", metavar="SIZE", help="such as 512K, 512KiB or 2MB; K is 1,024 bytes")
    add("--flash", metavar="SIZE", help="the most that the compiled file may take")
    add("--fps", metavar="N", help="the fewest runs a second, by the toolchain's estimate")
    add("--clock", metavar="HZ", help="the accelerator's, such as 400MHz (default: its configuration's)")
    add("--fit", action="store_true", help="search the target's options for the fastest plan within those")

    add = parser.add_argument_group("files to write").add_argument
    add("--json", metavar="FILE", help="the result")
    add("--report", metavar="FILE.html", help="the check notebook, run on this model, as one offline page")
    add("--summary", metavar="FILE.md", help="a short verdict, for a pull request or a job summary")


def run(args: argparse.Namespace) -> int:
    def result_of(parameters: Record) -> Record:
        return with_report(parameters, args.report) if args.report else checked(parameters).result.to_dict()

    return conclude(args, result_of)


def conclude(args: argparse.Namespace, result_of: Callable[[Record], Record]) -> int:
    """Prints the result for the parameters of `ol.check`, writes its files, and gives the exit status."""
    from offloadlab.base.words import one_line
    from offloadlab.comparison import result_reader, result_writer
    from offloadlab.tools import baseline
    from offloadlab.tools.check import Gates
    from offloadlab.views.markdown import check_summary
    from offloadlab.views.terminal import result_text

    if args.tosa and args.tosa[1:] and not args.model:
        # The model came last, and was taken for one more TOSA file.
        args.model = args.tosa.pop()
    read = [args.model, args.inputs, args.labels, args.classes, args.outputs, args.compiled, args.device]
    read += [args.baseline, *(args.tosa or ()), *(value for _, value in args.option or ())]
    check_destinations({"--json": args.json, "--report": args.report, "--summary": args.summary}, read)
    baseline.check_margin(args.margin)
    earlier = result_reader.read_result(args.baseline) if args.baseline else None
    result = result_of(_parameters(args))
    if args.json:
        result_writer.save(result, args.json)

    print(result_text(result))
    gates = Gates.of(result, earlier, args.margin, args.require_evidence)
    if gates.changes:
        print("", *map(one_line, str(gates.changes).split("\n")), sep="\n")
    if gates.evidence_shortfall:
        print(f"\nNot passed: {gates.evidence_shortfall}")
    if args.summary:
        write_atomically(args.summary, check_summary(result, gates))
    files = {"Result": args.json, "Report": args.report, "Summary": args.summary}
    if written := [f"{what}: {path}" for what, path in files.items() if path]:
        print("", *written, sep="\n")
    return 0 if result["passed"] and not gates.objections else 1


def _parameters(args: argparse.Namespace) -> dict[str, Any]:
    """Those of the check notebook."""
    dataset = {name: getattr(args, name) for name in _DATASET_OPTIONS if getattr(args, name) is not None}
    if not args.inputs and (
        stray := [*dataset, *(name for name in ("labels", "outputs") if getattr(args, name))]
    ):
        raise InputError(f"--{stray[0]} describes samples, so it needs --inputs.")
    # Without inputs, a model with state gets a sequence anyway.
    dataset |= {"sequence": True} if args.sequence and args.inputs else {}
    if args.compiled and not args.model:
        raise InputError("--compiled needs the model that it was compiled from: check MODEL --compiled FILE.")
    budget = {name: getattr(args, name) for name in _BUDGET if getattr(args, name) is not None}
    same = ("model", "target", "host", "inputs", "labels", "outputs", "arithmetic", "atol", "rtol", "device")
    gates = ("baseline", "margin", "require_evidence", "allow_unchecked", "min_agreement")
    return {
        **{name: getattr(args, name) for name in (*same, *gates)},
        "options": dict(args.option or ()) | ({"compiled": args.compiled} if args.compiled else {}),
        "shapes": dict(args.shape or ()),
        "state": dict(args.state or ()),
        "signature": args.signature,
        "tosa": args.tosa,
        "weights": not args.no_weights,
        "dataset_options": dataset,
        "budget": budget or None,
        "fit": args.fit,
        "processes": args.processes,
        "scheduler": args.scheduler,
    }


def with_report(parameters: Record, path: str) -> Record:
    from offloadlab.reports.check import check_report

    return check_report(parameters, path)


def checked(parameters: Record) -> "Check":
    from offloadlab.tools.check import check

    with plain_warnings():
        return check(**parameters)
