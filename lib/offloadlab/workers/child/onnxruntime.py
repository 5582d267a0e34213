"""ONNX Runtime's sessions, optimised and on one thread, with built-in and plugin providers."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pkgutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_WARNINGS, _FATAL_ONLY = 2, 4
_BUILT_IN = tuple(onnxruntime.get_available_providers())
_PLUGIN_PACKAGES = ("onnxruntime_ep_", "onnxruntime_qnn")
_HARDWARE = ("NPU", "GPU", "CPU")

# A plugin may unload its libraries with its last session, and loading them again takes most of a start.
_kept_open: list[onnxruntime.InferenceSession] = []


def version() -> str:
    return onnxruntime.__version__


def providers(wanted: str) -> dict[str, Any]:
    """The providers' names, and why any plugin does not load. Plugins are loaded only if need be."""
    versions, broken = ({}, []) if wanted in _BUILT_IN else _plugins()
    return {"names": list(dict.fromkeys([*_BUILT_IN, *versions])), "broken": broken}


def plugin(provider: str, options: dict[str, str]) -> dict[str, str] | None:
    """Its package's version and the kind of hardware that it will use. None for a built-in provider."""
    if provider in _BUILT_IN:
        return None
    return {"version": _plugins()[0][provider], "hardware": _device(provider, options).device.type.name}


@functools.cache
def _plugins() -> tuple[dict[str, str], list[str]]:
    """Registers each installed plugin. Gives the package version of each provider, and what failed."""
    versions, broken = {}, []
    for name in sorted({m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_PACKAGES)}):
        try:
            package = importlib.import_module(name)
            if package.get_ep_name() not in _BUILT_IN:
                onnxruntime.register_execution_provider_library(
                    package.get_ep_name(), package.get_library_path()
                )
                if not any(d.ep_name == package.get_ep_name() for d in onnxruntime.get_ep_devices()):
                    raise RuntimeError("it finds no hardware to run on")
                versions[package.get_ep_name()] = getattr(package, "__version__", "")
        except Exception as error:
            broken.append(f"{name}: {error}")
    return versions, broken


def _device(provider: str, options: dict[str, str]) -> Any:
    """The kind of hardware that an option names, or else the most specialised one."""
    _plugins()
    named = {value.upper() for value in options.values()}
    devices = (device for device in onnxruntime.get_ep_devices() if device.ep_name == provider)
    return min(devices, key=lambda d: (d.device.type.name not in named, _HARDWARE.index(d.device.type.name)))


def assignment(
    content: bytes, provider: str, options: dict[str, str], config: dict[str, str], report: dict[str, str]
) -> dict[str, Any]:
    """The pieces that the model is cut into, or the error; with the log, and the files that were written.

    `report` has the further options that make the provider write such files, in the folder "{folder}".
    """
    log: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        options = options | {key: value.format(folder=folder) for key, value in report.items()}
        try:
            session = _open(content, provider, options, config, log, records=True)
        except MemoryError:
            raise
        except Exception as error:
            return {"error": str(error), "log": log}
        _kept_open[:] = [session] * (provider not in _BUILT_IN)
        files = {path.name: path.read_text("utf-8") for path in Path(folder).iterdir()}
    return {"pieces": _pieces(session), "log": log, "files": files}


def _pieces(session: onnxruntime.InferenceSession) -> list[tuple[str, list[str]]]:
    pieces = session.get_provider_graph_assignment_info()
    return [(piece.ep_name, [node.name for node in piece.get_nodes()]) for piece in pieces]


class Session:
    def __init__(
        self, content: bytes, provider: str, options: dict[str, str], config: dict[str, str]
    ) -> None:
        self.session = _open(content, provider, options, config, [], records=provider not in _BUILT_IN)
        self.inputs = [declared.name for declared in self.session.get_inputs()]

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))

    def pieces(self) -> list[tuple[str, list[str]]]:
        return _pieces(self.session)


def _open(
    content: bytes,
    provider: str,
    options: dict[str, str],
    config: dict[str, str],
    log: list[str],
    records: bool,
) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    # An arena never gives back what a trace has needed.
    settings.enable_cpu_mem_arena = False
    for key, value in {**config, "session.record_ep_graph_assignment_info": str(int(records))}.items():
        settings.add_session_config_entry(key, value)
    if provider in _BUILT_IN:
        # Errors arrive as exceptions, so the log would only say them twice.
        settings.log_severity_level = _FATAL_ONLY
        chosen = [(provider, options)]
        session = onnxruntime.InferenceSession(content, settings, providers=chosen, enable_fallback=False)
    else:
        # A plugin says only in the log what it refuses, or that it did not start.
        settings.log_severity_level = _WARNINGS
        with _printing_to(log):
            settings.add_provider_for_devices([_device(provider, options)], options)
            session = onnxruntime.InferenceSession(content, settings, enable_fallback=False)
        if failure := next((line for line in log if "OrtEp::GetCapability() for" in line), None):
            raise RuntimeError(failure)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} is installed, but did not start. Its own libraries may be missing")
    return session


@contextlib.contextmanager
def _printing_to(lines: list[str]) -> Iterator[None]:
    """Collects what native code writes to standard error."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            lines += file.read().decode(errors="replace").replace("\x1b[m", "").splitlines()
