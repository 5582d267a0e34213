"""The driver payload of an `ethos-u` custom operator: a command stream, and the hardware that it is for."""

import struct
from collections.abc import Sequence

from offloadlab.backends.ethos_u.simulator import u55, u85
from offloadlab.backends.ethos_u.simulator.commands import Hardware, Stream
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.base.errors import UnsupportedError

_CONFIGURATIONS = u55.CONFIGURATIONS | u85.CONFIGURATIONS
_CONFIGURE, _STREAM, _PADDING = 1, 2, 5
_SHARED_IO = 1


def read_payload(payload: bytes) -> Stream:
    """The command stream in a driver payload, with the hardware it is for."""
    readers = {b"COP1": _from_actions, b"COP2": _from_header}
    if payload[:4] not in readers:
        raise StreamError(f"An Ethos-U driver payload starts with COP1, not {payload[:4]!r}. Compile again.")
    return readers[payload[:4]](struct.unpack_from(f"<{len(payload) // 4}I", payload))


def _from_header(words: Sequence[int]) -> Stream:
    """COP2, as Vela writes it: seven words, a block of metadata, then the stream."""
    if len(words) < 16 or words[7].to_bytes(4, "little") != b"VEUM":
        raise StreamError("The COP2 driver payload has no metadata from Vela. Compile the model again.")
    hardware = _hardware(words[10])
    if words[12] != _SHARED_IO:
        raise UnsupportedError(
            "The model was compiled with --separate-io-regions, so only its application knows where the "
            "inputs and outputs are. Compile it without that option."
        )
    return Stream(hardware, words[7 + words[6] // 4 :])


def _from_actions(words: Sequence[int]) -> Stream:
    """COP1: a list of driver actions, of which the last holds the stream."""
    hardware, position = None, 1
    while position + 1 < len(words):
        action, kind = words[position], words[position] & 0xFF
        position += 1
        if kind == _CONFIGURE:
            hardware = _hardware(words[position])
            position += 2
        elif kind == _STREAM and hardware:
            length = action >> 16 | (action >> 8 & 0xFF) << 16
            return Stream(hardware, words[position : position + length])
        elif kind != _PADDING:
            raise StreamError(f"Unexpected driver action {kind} in the Ethos-U payload. Compile again.")
    raise StreamError("The Ethos-U driver payload holds no command stream. Compile the model again.")


def _hardware(word: int) -> Hardware:
    product, log_macs = word >> 28, word & 0xF
    if (product, log_macs) not in _CONFIGURATIONS:
        raise StreamError(
            f"The configuration word 0x{word:08x} names no Ethos-U55, U65 or U85. Compile again."
        )
    return _CONFIGURATIONS[product, log_macs]
