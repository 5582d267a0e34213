"""ONNX's operators, with one module for each family. Every module here is imported automatically.

An operator is one call of `registry.register`, beside the functions that read and write it. `reading` and
`writing` hold what those functions share.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
