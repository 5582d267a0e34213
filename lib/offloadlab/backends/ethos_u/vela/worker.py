"""Vela in a worker. Both its compiler and its weight decoder can end their process on bad input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offloadlab.workers.program import Program
from offloadlab.workers.worker import worker

PROGRAM = Program(
    "Vela", Path(__file__).with_name("worker_child.py"), "ethosu", "Run `pip install ethos-u-vela`."
)


@dataclass(frozen=True, eq=False, repr=False)
class Output:
    model: bytes
    log: str
    summary: Mapping[str, str]
    """The one row of Vela's summary file."""
    tables: Mapping[str, Sequence[Sequence[str]]]
    """Rows of the debug database, with the columns that were asked for. An empty table is absent."""


def version() -> str:
    return str(worker(PROGRAM).call("version"))


def default_config() -> str:
    """The text of the vela.ini that Vela ships."""
    return str(worker(PROGRAM).call("default_config"))


def compile_model(
    content: bytes, arguments: Sequence[str], config: str | None, columns: Mapping[str, Sequence[str]]
) -> Output:
    """`arguments` are those of the vela command, and `config` is the text of an .ini file."""
    return Output(
        **worker(PROGRAM).call(
            "compile_model", content=content, arguments=list(arguments), config=config, columns=dict(columns)
        )
    )


def decompress(stream: bytes) -> np.ndarray:
    """The signed weights in one compressed weight stream."""
    return np.asarray(worker(PROGRAM).call("decompress", stream=stream))
