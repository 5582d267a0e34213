"""Downloads the public models that the tests and the figures use. `make corpus` runs it.

They are not part of this repository: each has its own licence, which `corpus.json` names.
"""

import json
import sys
from pathlib import Path

import pooch

from tests.support.needs import DOWNLOADED

MODELS = json.loads(Path(__file__).with_name("corpus.json").read_text("utf-8"))
"""By file name: the `url`, pinned to a commit, the `sha256` and the `licence`."""


def download(models, folder):
    """Files that are there and have the right checksum are left alone. A wrong download is an error."""
    return [
        Path(pooch.retrieve(model["url"], f"sha256:{model['sha256']}", name, folder))
        for name, model in models.items()
    ]


if __name__ == "__main__":
    try:
        print(f"{len(download(MODELS, DOWNLOADED))} models are in {DOWNLOADED}.")
    except (OSError, ValueError) as error:
        sys.exit(f"The corpus is incomplete; run this again to resume. {error}")
