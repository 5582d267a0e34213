"""The program that a report's kernel runs: ipykernel, tied to the life of its parent.

Arguments: the parent's process id, a private folder, the notebook's own folder (empty to work in the current
one), and the connection file.
"""

import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

from offloadlab.base import errors, startup

ERROR_OUTPUT = "application/vnd.offloadlab.error+json"
"""Says which kind of our errors a cell raised. A notebook's own record has only the class's name."""
LOG = "kernel.log"


def main(parent: str, private: str, folder: str, connection_file: str) -> None:
    threading.Thread(target=_end_with_parent, args=(int(parent), private), daemon=True).start()
    log = os.open(Path(private, LOG), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(folder or ".")
    # ipykernel's own watch on the parent would end this process before the folder is removed.
    os.environ.pop("JPY_PARENT_PID", None)
    # The user's IPython profile and plotting backend have no say in a report.
    os.environ.update(IPYTHONDIR=private, MPLBACKEND="module://matplotlib_inline.backend_inline")
    startup.shorten()

    from ipykernel.kernelapp import IPKernelApp

    app: Any = IPKernelApp.instance()
    app.initialize(
        [
            f"--f={connection_file}",
            "--HistoryManager.enabled=False",
            "--InteractiveShellApp.ignore_cwd=True",
            "--InlineBackend.figure_formats=retina",
        ]
    )
    # As in Jupyter, a notebook imports the modules beside it. Any other folder's are not its own.
    if folder:
        sys.path.insert(0, folder)
    app.shell.events.register("post_run_cell", _announce_error)
    app.shell.events.register("post_execute", _spare_a_drawing)
    app.start()


def _end_with_parent(parent: int, private: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(private, ignore_errors=True)
    os._exit(1)


def _spare_a_drawing() -> None:
    """After a cell, pyplot draws each stale figure for a window that is not there, and again for the page."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            pyplot.figure(number).stale = False


def _announce_error(outcome: Any) -> None:
    from IPython.display import publish_display_data

    if isinstance(error := getattr(outcome, "error_in_exec", None), errors.Error):
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        publish_display_data({ERROR_OUTPUT: {"kind": kind.__name__}})


if __name__ == "__main__":
    # nbclient appends an option about history, which is off here anyway.
    main(*sys.argv[1:5])
