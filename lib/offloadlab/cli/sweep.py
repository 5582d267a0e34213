"""Check many models on many targets, as one table. An interrupted sweep resumes when run again."""

from __future__ import annotations

import argparse
import io
from typing import TYPE_CHECKING, Any

from offloadlab.base.files import write_atomically
from offloadlab.cli._shared import (
    add_dataset_options,
    add_input_options,
    assignment,
    check_destinations,
    dataset_of,
)

if TYPE_CHECKING:
    import pandas


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL")
    add("--target", nargs="+", action="extend", required=True, metavar="T")
    add(
        "--option",
        type=assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a value to try, on the targets that have this option; repeat it for more values",
    )
    add_input_options(add)
    add("--signature", metavar="S", help="which of a TFLite file's signatures to take (default: the first)")
    add("--inputs", metavar="PATH", help="samples for every model (default: seeded random inputs)")
    add("--sequence", action="store_true", help="the samples are successive frames")
    add_dataset_options(add)
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead of in local processes")
    add("--csv", metavar="FILE", help="write the table")
    add("--picture", metavar="FILE.png", help="draw the table")


def run(args: argparse.Namespace) -> int:
    from offloadlab.tools.sweep import sweep

    read = [*args.models, args.inputs, *(value for _, value in args.option)]
    check_destinations({"--csv": args.csv, "--picture": args.picture}, read)
    options: dict[str, list[str]] = {}
    for key, value in args.option:
        options.setdefault(key, []).append(value)
    frame = sweep(
        args.models,
        args.target,
        options,
        inputs=dataset_of(args),
        shapes=dict(args.shape or ()),
        state=dict(args.state or ()),
        signature=args.signature,
        scheduler=args.scheduler,
    )
    try:
        if args.csv:
            write_atomically(args.csv, frame.map(_as_text).to_csv(index=False))
        if args.picture:
            write_atomically(args.picture, _picture(frame))
    finally:
        # A disk that has filled up meanwhile must not lose the sweep.
        if resumed := frame.attrs["resumed"]:
            print(f"{resumed} of {len(frame)} rows are from an earlier, interrupted run.")
        print(_text(frame))
    return 0 if frame["passed"].all() else 1


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _picture(frame: pandas.DataFrame) -> bytes:
    import matplotlib

    from offloadlab.views.plots.sweep import sweep

    matplotlib.use("agg")
    content = io.BytesIO()
    figure = sweep(frame).get_figure(root=True)
    assert figure is not None, "the axes were made with a figure"
    figure.savefig(content, format="png", dpi=150)
    return content.getvalue()


def _text(frame: pandas.DataFrame) -> str:
    import pandas

    from offloadlab.views.terminal import table

    def cell(value: Any) -> str:
        return "" if pandas.isna(value) else f"{value:.3g}" if isinstance(value, float) else str(value)

    numbers = ["operators", "offloaded", "regions", "local_error", "output_error", "npu_cycles"]
    numbers += ["npu_ms", "ram_bytes", "file_bytes"]
    times = frame["npu_ms"].astype(object).map(cell)
    is_bound = (times != "") & (frame["offloaded"] < frame["operators"]).fillna(False)
    frame = frame.assign(npu_ms=times.mask(is_bound, "at least " + times))
    header = ["model", "target", "options", "verdict", *numbers, "engine", "evidence", "reason"]
    rows = [[cell(value) for value in row] for row in frame[header].itertuples(index=False)]
    return table(header, rows, right=numbers)
