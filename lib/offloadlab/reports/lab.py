"""JupyterLab on loopback, with kernels of this Python, and with nothing that asks the network."""

import os
import sys
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyterlab.labapp import LabApp
from traitlets.config import Config

_ANNOUNCEMENTS = "@jupyterlab/apputils-extension:announcements"


class OwnKernel(KernelSpecManager):
    """A user's own `python3` kernel may belong to an environment that lacks offloadlab."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        spec = super().get_kernel_spec(kernel_name)
        if kernel_name == "python3":
            spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            spec.env = {}
        return spec


def _without_news(_: object, page: dict[str, Any]) -> dict[str, Any]:
    """Without this JupyterLab still asks whether it may fetch news, though it has no address for them."""
    return page | {"disabledExtensions": [*page.get("disabledExtensions", ()), _ANNOUNCEMENTS]}


def main(options: list[str]) -> None:
    settings: dict[str, Any] = {
        "ServerApp": {
            "ip": "127.0.0.1",
            "kernel_spec_manager_class": OwnKernel,
            # Containers often have no other user. The server still demands its token.
            "allow_root": True,
            "log_level": "WARN",
        },
        "LabApp": {
            "log_level": "WARN",
            "extension_manager": "readonly",
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            "news_url": None,
            "default_url": "/lab/tree/00_start.ipynb",
        },
    }
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    server = LabApp.initialize_server(argv=["--ServerApp.ip=127.0.0.1", *options], config=Config(settings))
    server.web_app.settings["page_config_hook"] = _without_news
    server.start()


if __name__ == "__main__":
    main(sys.argv[1:])
    # The server has stopped its kernels and removed its files. If a request was under way, one of its
    # threads waits for ever, and an ordinary exit would wait for that thread.
    sys.stdout.flush()
    os._exit(0)
