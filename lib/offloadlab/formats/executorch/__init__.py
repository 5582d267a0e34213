"""ExecuTorch programs (.pte): kernels that run on the host, and calls of compiled delegates."""

from offloadlab.formats.executorch.delegates import delegate_of
from offloadlab.formats.executorch.inlining import Inlined, inline
from offloadlab.formats.executorch.reader import read

__all__ = ["Inlined", "delegate_of", "inline", "read"]
