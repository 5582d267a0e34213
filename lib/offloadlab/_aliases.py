"""Import paths that released notebooks and manuals use, and that have moved since.

`offloadlab lab` never overwrites a user's copy of a notebook, so these paths have to work for good.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "analysis": "comparison",
    "analysis.answer": "comparison.answer",
    "analysis.baseline": "tools.baseline",
    "analysis.feed": "datasets.inputs",
    "targets": "backends",
    "targets._common": "backends.common",
    "views.chart": "views.plots.chart",
    "views.command_table": "views.tables.commands",
    "views.frames": "views.tables.frames",
    "views.gallery": "views.pictures.gallery",
    "views.operator_table": "views.tables.operators",
    "views.show_comparison": "views.tables.comparison",
    "views.show_fidelity": "views.tables.fidelity",
    "views.show_graph": "views.tables.graph",
}
"""From the old path to the new one, both within the package."""

_PACKAGE = "offloadlab."


class _Forwarder:
    """An importer of empty modules that look each name up in its new home."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(_PACKAGE + MOVED[module.__name__.removeprefix(_PACKAGE)])
        vars(module)["__getattr__"] = partial(getattr, home)


def install() -> None:
    # First in line, because the folder of an old package may linger in a checkout with only its bytecode.
    sys.meta_path.insert(0, _Forwarder())
