"""Writing files so that a failure never leaves half of one."""

import os
import uuid
from pathlib import Path

from offloadlab.base.errors import InputError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """With a leading ~ expanded. Path.expanduser would raise on a file that is really called ~notes.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def searched(path: PathLike) -> str:
    """Where a relative path leads, to follow "no such file". A notebook works in a folder of its own."""
    given = Path(path)
    return "" if given.is_absolute() else f" in {given.absolute().parent}"


def why_unreadable(error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"No such file or folder{searched(error.filename)}"
    return str(error.strerror or error)


def new_folder(folder: PathLike) -> Path:
    """The path, if nothing that is written there can replace anything. An empty folder will do."""
    path = user_path(folder)
    try:
        if (path.is_symlink() or path.exists()) and (not path.is_dir() or any(path.iterdir())):
            raise InputError(
                f"{folder} already exists and is not an empty folder. Choose another: none is overwritten."
            )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {folder}: {getattr(error, 'strerror', error)}.") from None
    return path


def write_atomically(path: PathLike, content: bytes | str) -> Path:
    """Replace `path` with `content` in one step, creating missing folders."""
    destination = user_path(path)
    data = content.encode() if isinstance(content, str) else content
    try:
        if destination.exists() and not destination.is_file():
            # A pipe or device, such as /dev/stdout, must be written to and not replaced.
            destination.write_bytes(data)
        else:
            _replace(destination.resolve(), data)
    except OSError as error:
        raise InputError(f"Cannot write {destination}: {error.strerror or error}.") from error
    return destination


def _replace(destination: Path, data: bytes) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(data)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def cache_dir() -> Path:
    """The user's cache folder for offloadlab; OFFLOADLAB_CACHE moves it."""
    from platformdirs import user_cache_path

    return user_path(os.environ.get("OFFLOADLAB_CACHE") or user_cache_path("offloadlab")).absolute()


def shipped(folder: str) -> Path:
    """`data` or `notebooks`: inside the package when installed from a wheel, else in the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / folder if (package / folder).is_dir() else package.parents[1] / folder
