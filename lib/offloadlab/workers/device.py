"""Where an engine's worker runs."""

from __future__ import annotations

import codecs
import difflib
import json
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, user_path, why_unreadable
from offloadlab.base.words import listing

_CONNECTION_TYPES = ("local", "remote", "tracker")
_UNUSED = ("target", "cross_compile")
_HOST = re.compile(r"(\w[\w.\\-]*@)?[\w:][\w.:%-]*")
_LARGEST_FILE = 2**20


@public
@dataclass(frozen=True)
class Device:
    """The machine on which an engine runs: this one, one reached by ssh, or one in a Dask cluster.

    Args:
        connection_type: "local", "remote" for ssh, or "tracker" for Dask.
        host: The ssh server, as name or user@name, or the Dask scheduler.
        port: Its port. By default, ssh's or Dask's own.
        device_key: For "tracker", the resource that the wanted Dask workers advertise.
        target: Accepted, as in TVM's device files, and unused: nothing is compiled for the device.
        cross_compile: Accepted and unused, for the same reason.
        python: For "remote", the path of the device's interpreter. By default it is searched for.
        ssh_config: For "remote", a file to read instead of ~/.ssh/config.

    Methods:
        load: Read the same settings from a JSON file.
    """

    connection_type: str = "local"
    host: str = "127.0.0.1"
    port: int | None = None
    device_key: str = ""
    target: str = ""
    cross_compile: str = ""
    python: str = ""
    ssh_config: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "port", _port_number(self.port))
        for key in _keys():
            value = getattr(self, key)
            if key != "port" and not (isinstance(value, str) and (key in _UNUSED or value.isprintable())):
                raise InputError(f"{key} must be one line of text, not {value!r}.")
        object.__setattr__(self, "connection_type", self.connection_type.lower())
        if self.connection_type not in _CONNECTION_TYPES:
            choices = listing(map(repr, _CONNECTION_TYPES), "or")
            raise InputError(f"connection_type must be {choices}, not {self.connection_type!r}.")
        if self.connection_type == "local":
            return
        # ssh pastes the host into ProxyCommand and Match lines, where a shell would read it.
        if not _HOST.fullmatch(self.host) or self.host.count(":") == 1:
            raise InputError(
                f"host must be a name or an address, such as board or pi@192.0.2.7, not {self.host!r}. "
                "The port has a key of its own."
            )
        if self.port == 0:
            raise InputError("port must be a number from 1 to 65535, not 0.")
        if self.connection_type == "tracker" and not self.device_key:
            raise InputError("A tracker needs device_key: the resource that its Dask workers advertise.")

    @classmethod
    def load(cls, path: PathLike) -> Device:
        """Read a device file.

        Args:
            path: A JSON file whose keys are the arguments of `ol.Device`. Any may be left out.

        Returns:
            The device. Nothing connects to it until a plan runs there.
        """
        file = user_path(path)
        try:
            device = cls(**_settings(_read_json(file)))
        except InputError as error:
            raise InputError(f"Cannot use the device file {file}: {error}") from None
        if not device.ssh_config:
            return device
        return replace(device, ssh_config=str(file.absolute().parent / user_path(device.ssh_config)))

    @classmethod
    def resolve(cls, device: Device | None) -> Device:
        """`device`, checked. None and all local devices are the same one, and so share their workers."""
        if not isinstance(device, Device | None):
            raise InputError(f"device must be an ol.Device, such as ol.Device.load(path), not {device!r}.")
        return _LOCAL if device is None or device.connection_type == "local" else device

    def label(self, runtime: str) -> str:
        """How messages refer to `runtime` when it runs here."""
        address = self.host if self.port is None else f"{self.host} port {self.port}"
        return {
            "local": runtime,
            "remote": f"{runtime} on {address}",
            "tracker": f"{runtime} on device {self.device_key!r} of the tracker at {address}",
        }[self.connection_type]


def _keys() -> list[str]:
    return [field.name for field in fields(Device)]


def _port_number(port: object) -> int | None:
    if port is None or port == "":
        return None
    digits = re.fullmatch(r"([0-9]{1,5})(\.0)?", str(port).strip())
    if not digits or int(digits[1]) > 65535:
        raise InputError(f"port must be a number from 1 to 65535, not {port!r}.")
    return int(digits[1])


def _read_json(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{why_unreadable(error)}.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError("it is far too large to be one.")
    if not content.removeprefix(codecs.BOM_UTF8).strip():
        raise InputError("it is empty.")
    try:
        # Given bytes, json recognises UTF-8, UTF-16 and UTF-32, with or without a byte order mark.
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"it is not JSON (line {error.lineno}, column {error.colno}: {error.msg})."
        ) from None
    except UnicodeDecodeError:
        raise InputError("it is not Unicode text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise InputError("its values are nested too deeply or are too long.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InputError(f"{key!r} is given twice, with different values.")
    return found


def _settings(content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise InputError('it must hold one JSON object, such as {"connection_type": "local"}.')
    # JSON has no comments, so people write them as keys.
    content = {key: value for key, value in content.items() if not key.startswith(("_", "//", "$"))}
    for key in content:
        if key not in _keys():
            close = difflib.get_close_matches(key.lower(), _keys(), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {listing(_keys())}."
            raise InputError(f"{key!r} is not a key of a device. {hint}")
    settings = {k: v.strip() if isinstance(v, str) else v for k, v in content.items() if v is not None}
    if "connection_type" not in settings and settings.keys() & {"host", "port", "device_key"}:
        # The default would run here, and pass, while the user believes that the device was tested.
        raise InputError(f"it names a device but no connection_type ({listing(_CONNECTION_TYPES, 'or')}).")
    return settings


_LOCAL = Device()
