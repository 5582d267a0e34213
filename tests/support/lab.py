"""JupyterLab on loopback, and a notebook open in it."""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import nbformat
from playwright import sync_api as playwright

PATIENCE = 180
"""Seconds. Every wait is for a condition, so this matters only when something is broken."""
_RETRY_SECONDS = 15


@dataclass(frozen=True)
class Lab:
    address: str
    token: str

    def run(self, page, notebook):
        """Opens the notebook in a workspace of its own, and runs all its cells."""
        page.set_default_timeout(PATIENCE * 1000)
        workspace = secrets.token_hex(4)
        page.goto(f"{self.address}/lab/workspaces/{workspace}/tree/{notebook}?token={self.token}")
        page.locator(".jp-Notebook .jp-Cell").first.wait_for()
        page.locator("#jp-main-statusbar").get_by_text("(ipykernel) | Idle").wait_for()
        page.locator(".jp-Notebook .jp-Cell").first.click(position={"x": 30, "y": 15})
        started = page.locator(".jp-InputPrompt", has_text=re.compile(r"[*\d]")).first
        # JupyterLab silently drops the command while it is still connecting to the kernel.
        for _ in range(PATIENCE // _RETRY_SECONDS):
            from_menu(page, "Run", "Run All Cells")
            with suppress(playwright.TimeoutError):
                started.wait_for(state="attached", timeout=_RETRY_SECONDS * 1000)
                return
        raise AssertionError(f"JupyterLab never began to run {notebook}.")


def from_menu(page, menu, command):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(command, exact=True).click()


def write_notebook(path, *sources):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)


@contextmanager
def lab(folder):
    """Serves `folder`, with the course copied into it. Jupyter's own files stay there too."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    token = secrets.token_hex(16)
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(folder / ".jupyter" / name) for name in homes}
    command = [sys.executable, "-m", "offloadlab", "lab", folder, "--no-browser", "--port", str(port)]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command,
            env=environment | {"JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _listening(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield Lab(f"http://127.0.0.1:{port}", token)
    finally:
        server.terminate()
        try:
            server.wait(PATIENCE)
        finally:
            server.kill()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
