"""The file that goes on a board.

A build has plain names for its tensors. Users flash what the vela command makes of their own file, so that is
compiled too, and is taken if it differs from the build in nothing but those names.
"""

from collections.abc import Iterator

from offloadlab.backends.ethos_u.build import Build
from offloadlab.backends.ethos_u.options import weights_in_sram
from offloadlab.backends.ethos_u.remarks import over_limit
from offloadlab.backends.ethos_u.supplied.differences import same_but_for_names
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.backends.ethos_u.vela.compiler import Options, compiled_file
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.formats import tflite
from offloadlab.formats.tflite import editing
from offloadlab.ir import Graph
from offloadlab.partitioning.deployment import CompiledFile

_MODEL, _CONFIG, _OUTPUT = "model.tflite", "vela.ini", "output"
_EDITED = (
    "No vela command gives these bytes: Vela cannot keep single operators on the host, and drops constant "
    "outputs, so offloadlab hid those from it and put them back afterwards."
)
_UNREPEATED = (
    "The vela command did not give these bytes again when it was tried. This is the file that was checked."
)
_SUPPLIED = "The file was supplied already compiled, and no vela command that was tried gives the same bytes."
_SOFTWARE = (
    "Build TFLite Micro with its Ethos-U kernel (CO_PROCESSOR=ethos_u). Without it AddEthosU still succeeds, "
    "and the model then fails to load.",
    "If the processor's data cache covers the arena, define ethosu_flush_dcache and "
    "ethosu_invalidate_dcache. The driver's own do nothing.",
)


def board_file(build: Build, is_supplied: bool) -> CompiledFile:
    model, options = (_supplied if is_supplied else _with_real_names)(build)
    sources = {_MODEL: build.source.written.data}
    command: tuple[str, ...] = ()
    if options:
        command = ("vela", _MODEL, *options.flags, f"--output-dir={_OUTPUT}")
    if (config := build.compilation.options.config_text) is not None:
        sources[_CONFIG] = config.encode()
        command += (f"--config=./{_CONFIG}",) * bool(options)
    compilation, data = build.compilation, model.origin.encoding.data
    is_edited = bool(build.hidden or build.source.constant_outputs)
    is_arena_in_sram = compilation.arena_area == "SRAM"
    cache = 0 if is_arena_in_sram else compilation.memory_bytes["sram"]
    return CompiledFile(
        model,
        data,
        suffix="_vela.tflite",
        compiler=f"Vela {vela_worker.version()}",
        sources=sources,
        command=command,
        output=f"{_OUTPUT}/model_vela.tflite",
        why_no_command=_SUPPLIED if is_supplied else _EDITED if is_edited else _UNREPEATED,
        option_files={"config": _CONFIG} if config is not None else {},
        host=tuple(place.position for place in build.hidden if place.subgraph == 0),
        is_arena_in_sram=is_arena_in_sram,
        other_sram_bytes=cache + len(data) * weights_in_sram(compilation),
        obstacle=build.failure.report if build.failure else None,
        drivers={"ethos-u": "AddEthosU"},
        notes=(*_placement(build), *_SOFTWARE),
        warnings=tuple(over_limit(build)),
    )


def _supplied(build: Build) -> tuple[Graph, Options | None]:
    options, fresh = build.compilation.options, _fresh(build, build.compilation.options)
    is_same = fresh is not None and fresh.origin.encoding.data == build.model.origin.encoding.data
    return build.model, options if is_same else None


def _with_real_names(build: Build) -> tuple[Graph, Options | None]:
    """The options are None if Vela alone cannot make the file."""
    options = build.compilation.options
    fresh = None if build.hidden else _fresh(build, options)
    if fresh and same_but_for_names(fresh, build.model):
        return fresh, options
    data = editing.renamed(build.model.origin.encoding.data, build.source.with_real_names)
    return tflite.read(data, "Vela's output"), None


def _fresh(build: Build, options: Options) -> Graph | None:
    try:
        return tflite.read(compiled_file(build.source.written.data, options), "Vela's output")
    except (TargetError, ModelError):
        return None


def _placement(build: Build) -> Iterator[str]:
    """The NPU finds each thing through the port that Vela chose for it."""
    compilation, options = build.compilation, build.compilation.options
    yield f"The board must have an {options.accelerator}: the driver refuses a file for any other NPU."
    if not build.is_estimated:
        yield "The file does not say which memories it was compiled for. Place it as its own options ask."
        return
    yield f"It is compiled for {compilation.system_config} with memory mode {compilation.memory_mode}."
    if weights_in_sram(compilation):
        yield "Put the model's array in SRAM. All of it then lies there, and not only its weights."
    else:
        yield f"Put the model's array in {compilation.weights_area}, where the NPU can read it."
    yield f"Put the arena in {compilation.arena_area}."
    if compilation.arena_area != "SRAM":
        yield (
            f"Give ethosu_init {compilation.memory_bytes['sram']:,} bytes of SRAM as its fast memory, "
            "aligned to 16 bytes."
        )
