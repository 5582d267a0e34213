"""Runs one notebook through papermill, in a kernel of this very Python."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.engines import NBClientEngine
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from offloadlab.base import errors
from offloadlab.reports import launcher

_LONGEST_SOCKET_FOLDER = 85
"""A Unix socket's whole path has room for about 100 bytes."""


@dataclass(frozen=True)
class Failure:
    cell: NotebookNode
    number: int
    """Among the code cells as the author wrote them, from 1."""
    section: str
    kind: str
    message: str
    error: type[errors.Error] | None = None
    """Set if it is one of ours, which the user can mend."""

    @property
    def place(self) -> str:
        section = f", under “{self.section}”" if self.section else ""
        return f"code cell {self.number} (id {self.cell.get('id', 'none')}){section}"

    def __str__(self) -> str:
        return f"{self.place}: {self.kind}" + (f": {self.message}" if self.message else "")


@dataclass(frozen=True)
class Run:
    name: str
    notebook: NotebookNode
    """With its outputs, as far as it got."""
    seconds: float
    failure: Failure | None

    @property
    def title(self) -> str:
        first = next((cell.source for cell in self.notebook.cells if cell.cell_type == "markdown"), "")
        return first.partition("\n")[0][2:].strip() if first.startswith("# ") else self.name


def tags(cell: NotebookNode) -> list[str]:
    return list(cell.metadata.get("tags", ()))


def read(path: Path) -> NotebookNode:
    try:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
    except OSError as error:
        raise errors.InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise errors.InputError(f"{path} is not a valid Jupyter notebook.") from error
    return load_notebook_node(notebook)


@contextmanager
def private_folder() -> Iterator[Path]:
    """For one run's sockets and files. Its kernel removes it if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="offloadlab-") as name:
        yield Path(name)


def run(
    path: Path,
    private: Path,
    parameters: Mapping[str, Any] | None = None,
    *,
    folder: Path | None = None,
    cell_seconds: int | None = None,
) -> Run:
    """A cell that fails ends the run, and is in the result. In a `folder`, it can import what lies there."""
    started = time.perf_counter()
    notebook = read(path)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    if parameters:
        notebook = parameterize_notebook(notebook, dict(parameters), kernel_name="python3", language="python")
    stop: tuple[str, str] | None = None
    try:
        NBClientEngine.execute_notebook(
            notebook,
            "python3",
            progress_bar=False,
            execution_timeout=cell_seconds,
            start_timeout=120,
            kernel_manager_class=_manager(private, folder),
        )
    except DeadKernelError:
        stop = "DeadKernelError", "the kernel died, perhaps for lack of memory"
    except CellTimeoutError:
        stop = "CellTimeoutError", f"it did not finish within {cell_seconds} s"
    except RuntimeError as error:
        log = private / launcher.LOG
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
        raise errors.SetupError(f"A Jupyter kernel did not start: {last_words or error}") from error
    return Run(path.stem, notebook, time.perf_counter() - started, _failure(notebook, stop))


def _manager(private: Path, folder: Path | None) -> type[AsyncKernelManager]:
    """Asks for no installed kernel: a user's own `python3` may belong to another environment."""
    arguments = [str(os.getpid()), str(private), str(folder or ""), "{connection_file}"]
    spec = KernelSpec(argv=[sys.executable, "-P", "-m", launcher.__name__, *arguments], language="python")
    fits = len(os.fsencode(private)) <= _LONGEST_SOCKET_FOLDER
    address = {"transport": "ipc", "ip": str(private / "k")} if fits else {"ip": "127.0.0.1"}

    class Manager(AsyncKernelManager):
        kernel_spec = spec

        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings, **address, connection_file=str(private / "kernel.json"))

    return Manager


def _failure(notebook: NotebookNode, stop: tuple[str, str] | None) -> Failure | None:
    number, section, last_started = 0, "", None
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            headings = [line.lstrip("# ") for line in cell.source.splitlines() if line.startswith("## ")]
            section = headings[-1] if headings else section
        if cell.cell_type != "code":
            continue
        number += "injected-parameters" not in tags(cell)
        if cell.metadata.papermill.get("start_time"):
            last_started = cell, number, section
        if cell.metadata.papermill.get("exception"):
            raised: Any = next((output for output in cell.outputs if output.output_type == "error"), {})
            ours = [d["kind"] for o in cell.outputs if (d := o.get("data", {}).get(launcher.ERROR_OUTPUT))]
            error = getattr(errors, ours[0]) if ours else None
            return Failure(
                cell, number, section, raised.get("ename", "Error"), raised.get("evalue", ""), error
            )
    return Failure(*last_started, *stop) if stop and last_started else None
