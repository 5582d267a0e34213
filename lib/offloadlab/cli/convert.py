"""Convert an ONNX model to TFLite and, given samples, quantize it. Each step is checked."""

import argparse
from pathlib import PurePath

from offloadlab.base.errors import InputError
from offloadlab.cli._shared import (
    add_input_options,
    check_destinations,
    numbers,
    plain_warnings,
)

_DATASET_OPTIONS = ("limit", "resize", "channels", "mean", "std")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx file; or a float .tflite file, to be quantized")
    add("--out", required=True, metavar="FILE.tflite", help="the converted model")
    add_input_options(add)
    add("--keep-layout", action="store_true", help="leave the channels of inputs where they are")

    add = parser.add_argument_group("quantization (default: none, so a float model stays one)").add_argument
    add(
        "--calibrate",
        metavar="DATA",
        help="real inputs of MODEL: .npy, .npz, or a folder of arrays or images",
    )
    add("--sequence", action="store_true", help="the samples are successive frames")
    add("--activations", choices=("int8", "int16"), help="default: int8")
    add(
        "--calibration",
        choices=("minmax", "percentile", "mse"),
        help="how ranges are found (default: minmax)",
    )
    add("--limit", type=int, metavar="N", help="use only the first N samples")
    add("--resize", metavar="HOW", help="how images are fitted to the input: stretch, crop or none")
    add("--channels", metavar="ORDER", help="the channel order that the model wants: RGB or BGR")
    add("--mean", type=numbers, metavar="M[,M,M]", help="subtracted from each value")
    add("--std", type=numbers, metavar="S[,S,S]", help="divides each value, after --mean")


def run(args: argparse.Namespace) -> int:
    from offloadlab import formats
    from offloadlab.base.words import one_line
    from offloadlab.comparison.fidelity.measure import compare_with_original
    from offloadlab.comparison.fidelity.twin import is_quantized
    from offloadlab.datasets import Dataset
    from offloadlab.passes.conversion import convert
    from offloadlab.passes.quantization import quantize
    from offloadlab.tools import conversion
    from offloadlab.tools.loading import load_for
    from offloadlab.views.terminal import wrapped

    def given(*names: str) -> dict[str, object]:
        return {name: getattr(args, name) for name in names if getattr(args, name) is not None}

    reading, choices = given(*_DATASET_OPTIONS), given("activations", "calibration")
    if not args.calibrate and (stray := [*choices, *reading]):
        raise InputError(f"--{stray[0]} needs --calibrate, since nothing is quantized without real samples.")
    if PurePath(args.out).suffix.lower() != formats.TFLITE.suffix:
        raise InputError(f"Models are converted to TFLite, so --out must end in {formats.TFLITE.suffix}.")
    check_destinations({"--out": args.out}, [args.model, args.calibrate])

    with plain_warnings():
        data = Dataset(args.calibrate, "none", sequence=args.sequence, **reading) if args.calibrate else None  # type: ignore[arg-type]
        source = load_for(args.model, data, dict(args.shape or ()), True, dict(args.state or ()))
        graph = convert(source, formats.TFLITE.name, args.keep_layout)
        has_scales = any(map(is_quantized, graph.producer))
        if has_scales and (choices or graph is source):
            raise InputError(
                f"{source.origin.name} is quantized already. Quantize its float original instead."
            )
        if graph is source and not data:
            raise InputError(
                f"{source.origin.name} is a TFLite model already. To quantize it, add --calibrate."
            )
        data = data and conversion.for_converted(data, source, graph)
        said = []
        if graph is not source:
            said += [*graph.origin.notes, conversion.summary(conversion.checked(graph, source, data))]
        if data and has_scales:
            said.append("The model has its own scales, so the samples served only to check it.")
        elif data:
            floats, graph = graph, quantize(graph, data, **choices)  # type: ignore[arg-type]
            ends = (
                f"{role} {x.name!r} is {x.type}."
                for role, xs in (("Input", graph.inputs), ("Output", graph.outputs))
                for x in xs
            )
            cost = compare_with_original(graph, floats, data, None)
            said += [*graph.origin.notes, *ends, cost.headline, *cost.errors_found()]
        elif not has_scales:
            said.append(
                "It is still a float model. For an integer accelerator, add --calibrate with real inputs."
            )
        said.append(conversion.on_both_runtimes(graph, source, data))
        formats.save(graph, args.out)
    print(wrapped(said), "", one_line(f"Model: {args.out}"), sep="\n")
    return 0
