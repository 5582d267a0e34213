"""See which operators reach an accelerator, why the others do not, and whether the result is still right.

`__init__.pyi` lists the public names. Each is imported on first use, so importing the package is quick.
"""

import os

import lazy_loader

from offloadlab import _aliases
from offloadlab.base import display as _display

# ONNX Runtime reads this when it is imported, by us or by the user's own cells.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _render(value: object) -> dict[str, str]:
    from offloadlab.views.display import mimebundle

    return mimebundle(value)


_aliases.install()
_display.use_renderer(_render)
