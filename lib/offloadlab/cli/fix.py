"""Rewrite a model so that the accelerator takes more of it, with the same outputs, and save it."""

import argparse
import warnings
from pathlib import PurePath

from offloadlab.base.errors import InputError
from offloadlab.cli._shared import (
    add_dataset_options,
    add_input_options,
    assignment,
    check_destinations,
    dataset_of,
    indices,
    plain_warnings,
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .tflite or .onnx file")
    add("--out", required=True, metavar="FILE", help="the mended model, in the same format")
    add("--target", metavar="T", help="default: ethos-u55-128 for TFLite, onnxruntime for ONNX")
    add("--option", type=assignment, action="append", metavar="KEY=VALUE", help="an option of the target")
    add_input_options(add)
    add("--signature", metavar="S", help="which of a TFLite file's signatures to mend (default: the first)")
    add("--host", type=indices, default=[], metavar="I[,I…]", help="keep these operators on the host")
    add("--inputs", metavar="PATH", help="samples to compare each version on (default: generated ones)")
    add("--sequence", action="store_true", help="the samples are successive frames")
    add_dataset_options(add)
    add(
        "--interface",
        action="store_true",
        help="let inputs and outputs change; what is cut off is saved beside FILE, as its .head and .tail",
    )


def run(args: argparse.Namespace) -> int:
    from offloadlab import backends, formats, partitioning
    from offloadlab.base.words import one_line
    from offloadlab.tools.fix import fix
    from offloadlab.tools.loading import load_for

    samples = dataset_of(args)
    graph = load_for(
        args.model, samples, dict(args.shape or ()), True, dict(args.state or ()), args.signature
    )
    out = PurePath(args.out)
    if out.suffix.lower() != (suffix := formats.of(graph).suffix):
        raise InputError(f"The mended model keeps its format, so --out must end in {suffix}.")
    paths = {"Model": args.out}
    if args.interface:
        paths |= {piece: str(out.with_suffix(f".{piece.lower()}{out.suffix}")) for piece in ("Head", "Tail")}
    for path in paths.values():
        check_destinations({"--out": path}, [args.model, args.inputs])
    backends.check_is_source(graph)
    target = backends.chosen(graph, args.target, dict(args.option or ()))

    with plain_warnings():
        fixed = fix(partitioning.partition(graph, [target], host=args.host), samples, args.interface)
        print(*map(one_line, str(fixed).split("\n")), "", sep="\n")
        # The notes have said what the files leave out.
        warnings.simplefilter("ignore")
        for piece, model in {"Head": fixed.head, "Model": fixed.graph, "Tail": fixed.tail}.items():
            if model:
                formats.save(model, paths[piece])
                same = ", with only its shapes bound" if args.shape else ", unchanged"
                print(one_line(f"{piece}: {paths[piece]}") + same * (model is graph))
    return int(fixed.is_wrong or fixed.cannot_start)
