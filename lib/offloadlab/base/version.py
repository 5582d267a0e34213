"""The installed version of offloadlab."""

from importlib.metadata import version

__version__: str = version("offloadlab")
