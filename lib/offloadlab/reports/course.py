"""The notebooks that ship with offloadlab."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from offloadlab.base.errors import InputError
from offloadlab.base.files import shipped
from offloadlab.base.words import guess, listing


def notebooks() -> list[Path]:
    return sorted(shipped("notebooks").glob("[!.]*.ipynb"))


def find(names: Sequence[str]) -> list[Path]:
    """Each by its number, its name, both, or the path of a notebook of the user's own. No name: all."""
    found = list(dict.fromkeys(map(_find, names))) or notebooks()
    stems = ["index", *(path.stem for path in found)]
    if clash := next((stem for stem in stems if stems.count(stem) > 1), None):
        raise InputError(f"Two pages would be called {clash}.html. Rename a notebook, or run them apart.")
    return found


def _find(name: str) -> Path:
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).resolve()
    for path in notebooks():
        number, _, word = path.stem.partition("_")
        if name in (path.name, path.stem, word) or name.zfill(2) == number:
            return path
    known = [path.stem for path in notebooks()]
    raise InputError(
        f"There is no notebook {name!r}.{guess(name, known)} The notebooks are {listing(known)}."
    )


def copy_missing(folder: Path) -> list[Path]:
    """Put in the folder those that it lacks, and give their paths. Nothing there is overwritten."""
    copied = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in notebooks():
            copy = folder / source.name
            if not copy.exists() and not copy.is_symlink():
                with source.open("rb") as original, copy.open("xb") as new:
                    shutil.copyfileobj(original, new)
                copied.append(copy)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"Cannot put the notebooks in {folder}: {cause}. Name another folder.") from error
    return copied
