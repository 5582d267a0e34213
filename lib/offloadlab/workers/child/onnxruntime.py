"""ONNX Runtime's sessions, optimised and on one thread."""

from __future__ import annotations

import numpy as np
import onnxruntime

_FATAL_ONLY = 4


def version() -> str:
    return onnxruntime.__version__


def providers() -> list[str]:
    return onnxruntime.get_available_providers()


def assignment(content: bytes, provider: str, config: dict[str, str]) -> list[tuple[str, list[str]]]:
    """Each piece that the optimised model is cut into: its provider, and the names of its nodes."""
    session = _open(content, provider, {**config, "session.record_ep_graph_assignment_info": "1"})
    pieces = session.get_provider_graph_assignment_info()
    return [(piece.ep_name, [node.name for node in piece.get_nodes()]) for piece in pieces]


class Session:
    def __init__(self, content: bytes, provider: str, config: dict[str, str]) -> None:
        self.session = _open(content, provider, config)
        self.inputs = [declared.name for declared in self.session.get_inputs()]

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))


def _open(content: bytes, provider: str, config: dict[str, str]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Errors arrive as exceptions, so the log would only say them twice.
    options.log_severity_level = _FATAL_ONLY
    # An arena never gives back what a trace has needed.
    options.enable_cpu_mem_arena = False
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(content, options, providers=[provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} is installed, but did not start. Its own libraries may be missing")
    return session
