"""See which operators reach an accelerator, why the others do not, and whether the result is still right.

Names are imported on first use, so importing the package costs almost nothing.
"""

import os
from importlib import import_module
from typing import Any

# ONNX Runtime reads this when it is imported, by us or by the user's own cells.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "base.errors": ["Error"],
    "ops": ["constant", "input"],
    "partitioning": ["Target", "Tolerance", "pattern", "require"],
    "targets": ["target"],
    "workers.device": ["Device"],
    "formats.dataset": ["Dataset"],
    "engines.modelled": ["ModelledEngine"],
    "analysis.verify": ["verify"],
    "analysis.quantize": ["quantize"],
    "analysis.reduce": ["reduce"],
    "analysis.advise": ["advise"],
    "analysis.sweep": ["sweep"],
    "analysis.baseline": ["regressions"],
    "views.draw": ["draw"],
    "views.explore": ["explore"],
    "api": ["compare", "graph", "inject", "load", "pack_io", "partition", "run", "save", "structural_equal"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_MODULES = {"examples": "examples", "ops": "ops", "playground": "views.playground", "plot": "views.plot"}

__all__ = sorted([*_HOME_OF, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOME_OF:
        return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
