"""ExecuTorch programs (.pte): kernels that run on the host, and calls of compiled delegates."""

from offloadlab.formats.executorch.delegates import Delegate, delegate_of
from offloadlab.formats.executorch.inlining import Inlined, inline
from offloadlab.formats.executorch.reader import File, read

__all__ = ["Delegate", "File", "Inlined", "delegate_of", "inline", "read"]
