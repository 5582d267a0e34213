"""Settings for a process that is ours alone: the command line's, or the kernel of a report."""

import atexit
import gc
import sys


def shorten() -> None:
    """Importing is much of such a process's short life."""
    # Most of what an import makes stays alive, so looking for garbage in it, often or at exit, is wasted.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # If it is installed, jsonschema builds its parsers at once, for two seconds. No schema here has an IRI.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
