"""Asking Vela to compile a model, and reading what it says about the result."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.base.errors import TargetError, WorkerError
from offloadlab.formats.tflite import editing

FILLER = "~"
_SHAPE = [f"ofm_shape_{axis}" for axis in "nhwc"]
_TIME_AND_WEIGHTS = ["time_index", "weight_total_bytes"]
_COLUMNS = {
    "source": ["id", "ext_key"],
    "perf": ["id", "source_id", "operator", "name", "op_cycles"],
    "perf_debug": [
        "id",
        "ofm_slice_c",
        "transpose_type",
        "reverse_type",
        *_TIME_AND_WEIGHTS,
        "ofm_dtype",
        *_SHAPE,
    ],
    "group": ["id", "group_id"],
    "queue": ["scheduled_id", "cmdstream_id", "offset"],
    "tensors": ["name", "start_address", "end_address", "format", "memory", "start_time", "end_time"],
}
_REFUSAL = re.compile(
    r"^Warning \([^)]*\) operator: (\S+), ofm: '([^']*)'\nReason: (.*(?:\n.+)*)", re.MULTILINE
)


@dataclass(frozen=True)
class Options:
    """Vela's own options. None leaves one to Vela."""

    accelerator: str
    optimise: str | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    arena_cache_size: int | None = None
    ignore_ops: str | None = None
    config_text: str | None = None

    @property
    def flags(self) -> list[str]:
        values = {
            "accelerator-config": self.accelerator,
            "optimise": self.optimise,
            "system-config": self.system_config,
            "memory-mode": self.memory_mode,
            "arena-cache-size": self.arena_cache_size,
            "ignore-ops": self.ignore_ops,
        }
        return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


class Complaint(NamedTuple):
    """Why Vela left an operator on the CPU: the first constraint that it found broken."""

    operator: str
    tensor: str
    """The name of the operator's result, perhaps with a suffix."""
    finding: str
    constraint: str


class Task(NamedTuple):
    """One operator as Vela schedules it, after decomposing the model's own."""

    source: int | None
    """The index in the file of the operator that it came from, where Vela kept track."""
    operator: str
    """Vela's own name for what it does."""
    tensor: str
    """The name of the tensor that it writes."""
    cycles: int
    stream: int | None
    """Which custom operator runs it, counting from 0. None for the CPU, and for a task that is only DMA."""
    offsets: tuple[int, ...]
    """Of its operations in that stream. A task that is fused with the next one leaves them to that."""
    shape: tuple[int, ...]
    """N, H, W and C of the whole tensor that it writes."""
    dtype: str
    in_order: bool
    """Whether it writes all of that tensor, from the top down and untransposed."""
    time: int | None
    """The tick at which it starts. Tasks that are cascaded, a stripe at a time, share one."""
    weight_bytes: int
    """Compressed, and without the biases and scales."""


class Allocation(NamedTuple):
    start: int
    end: int
    bricks: bool


class Lifetime(NamedTuple):
    """A tensor's place, and the first and last tick at which it is there."""

    name: str
    memory: str
    start: int
    end: int
    first: int
    last: int


@dataclass(frozen=True, eq=False, repr=False)
class Compilation:
    model: bytes
    complaints: Sequence[Complaint]
    tasks: Sequence[Task]
    allocations: Mapping[str, Sequence[Allocation]]
    """By tensor name. Vela's own inner tensors can borrow a name."""
    system_config: str
    memory_mode: str
    cycles: int
    clock: float
    """Of the NPU, in hertz."""
    memory_bytes: Mapping[str, int]
    """Used in "sram", "dram", "on_chip_flash" and "off_chip_flash"."""
    lifetimes: Sequence[Lifetime]
    weights_area: str
    arena_area: str
    """As Vela's summary names them, such as "SRAM" and "Off-chip Flash"."""
    sram_limit: int
    """The arena_cache_size in force. Vela aims for it, and goes over it without a word."""
    options: Options
    written_bytes: int
    """The size of what Vela wrote, with any filler."""

    @property
    def milliseconds(self) -> float:
        return 1000 * self.cycles / self.clock

    @property
    def flash_bytes(self) -> int | None:
        """None where the weights lie in DRAM, whose figure does not tell them from the rest."""
        flash = self.memory_bytes["on_chip_flash"] + self.memory_bytes["off_chip_flash"]
        return None if self.memory_bytes["dram"] and not flash else flash


@lru_cache(maxsize=4)
def compile_model(content: bytes, options: Options, is_filled: bool = False) -> Compilation:
    """Tensor names must be plain and unique: Vela reports by name, and escapes none.

    `is_filled` says that they end in `FILLER`, which is gone from the result.
    """
    written = _run_vela(content, options, _COLUMNS)
    output = _without_filler(written) if is_filled else written
    summary = output.summary
    allocations, lifetimes = defaultdict(list), []
    for name, start, end, layout, memory, first, last in output.tables.get("tensors", ()):
        allocations[name].append(Allocation(int(start, 16), int(end, 16), layout == "NHCWB16"))
        lifetimes.append(Lifetime(name, memory, int(start, 16), int(end, 16), int(first), int(last)))
    return Compilation(
        output.model,
        [_complaint(*found) for found in _REFUSAL.findall(output.log)],
        _tasks(output.tables),
        dict(allocations),
        summary["system_config"],
        summary["memory_mode"],
        int(float(summary["cycles_total"])),
        float(summary["core_clock"]),
        {
            key.removesuffix("_memory_used"): round(float(kibibytes) * 1024)
            for key, kibibytes in summary.items()
            if key.endswith("_memory_used")
        },
        lifetimes,
        summary["weights_storage_area"],
        summary["feature_map_storage_area"],
        round(float(summary["arena_cache_size"]) * 1024),
        options,
        len(written.model),
    )


def _without_filler(output: vela_worker.Output) -> vela_worker.Output:
    def plain(text: str) -> str:
        return text.replace(FILLER, "")

    tables = {
        table: [list(map(plain, row)) for row in rows] if "name" in _COLUMNS[table] else rows
        for table, rows in output.tables.items()
    }
    return replace(output, model=editing.renamed(output.model, plain), log=plain(output.log), tables=tables)


def compiled_file(content: bytes, options: Options) -> bytes:
    """What the vela command writes for a file, whatever its tensors are called."""
    return _run_vela(content, options, {}).model


def _run_vela(content: bytes, options: Options, columns: Mapping[str, Sequence[str]]) -> vela_worker.Output:
    try:
        return vela_worker.compile_model(content, options.flags, options.config_text, columns)
    except WorkerError as error:
        raise TargetError(
            f"The model cannot be compiled for {options.accelerator}. {error} If one kind of operator is "
            "the cause, the option ignore_ops=NAME leaves it on the host."
        ) from None


def _complaint(operator: str, tensor: str, text: str) -> Complaint:
    finding, _, constraint = text.partition("\n")
    return Complaint(operator, tensor, " ".join(finding.split()), " ".join(constraint.split()))


def _tasks(tables: Mapping[str, Sequence[Sequence[str]]]) -> list[Task]:
    """Joins the tables of the debug database. Rows stay in running order."""
    sources = {key: int(index) for key, index in tables.get("source", ()) if index.isdigit()}
    details = {key: rest for key, *rest in tables.get("perf_debug", ())}
    streams = {key: int(stream) - 1 for key, stream, _ in tables.get("queue", ())}
    leader = _leaders(tables.get("group", ()), streams)
    last_member = {first: key for key, first in leader.items()}
    offsets = defaultdict(list)
    for key, _, offset in tables.get("queue", ()):
        offsets[last_member.get(key, key)].append(int(offset))
    tasks = []
    for key, source, operator, tensor, cycles in tables.get("perf", ()):
        first = leader.get(key, key)
        in_order = all(details[member][:3] == ["0", "None", "None"] for member in (key, first))
        time, weights, dtype, *shape = details[key][3:]
        tasks.append(
            Task(
                sources.get(source),
                operator,
                tensor,
                int(cycles),
                streams.get(first),
                tuple(offsets.get(key, ())),
                tuple(map(int, shape)),
                dtype.lower().replace("bool8", "bool"),
                in_order,
                int(time) if time.isdigit() else None,
                int(weights or 0),
            )
        )
    return tasks


def _leaders(groups: Sequence[Sequence[str]], commanded: Collection[str]) -> dict[str, str]:
    """For each task that is fused into an earlier one's commands, that one.

    A group also lists the tasks that are chained to its first. Those have commands of their own.
    """
    leaders, latest = {}, {}
    for key, group in groups:
        if key in commanded:
            latest[group] = key
        else:
            leaders[key] = latest.get(group, group)
    return leaders
