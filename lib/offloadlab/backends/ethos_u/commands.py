"""The driver payload of an `ethos-u` custom operator, and the command words inside it."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from offloadlab.base.errors import ModelError, UnsupportedError


class StreamError(ModelError):
    """A command stream, or the data it points at, has no meaning."""


STOP = "STOP"
OPERATIONS = {0x002: "CONV", 0x003: "DEPTHWISE", 0x005: "POOL", 0x006: "ELEMENTWISE", 0x010: "DMA_START"}
# Operations run to completion here, one after another, so these have nothing to do.
_SIGNALS = {0x000: STOP, 0x001: "IRQ", 0x011: "DMA_WAIT", 0x012: "KERNEL_WAIT", 0x013: "PMU_MASK"}

_HAS_DATA = 0x4000
"""Set in a command word when a 32-bit data word follows."""


def _numbered(first: int, prefix: str, names: str) -> dict[int, str]:
    """Names for consecutive opcodes; a dash skips one."""
    return {first + step: prefix + name for step, name in enumerate(names.split()) if name != "-"}


_ADDRESSES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1"
_REGISTERS = {
    **_numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE"),
    **_numbered(0x109, "IFM_", f"ZERO_POINT {_TILES} IB_END - REGION"),
    **_numbered(0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1"),
    **_numbered(0x117, "OFM_", f"BLK_DEPTH_M1 ZERO_POINT - {_TILES} - - REGION"),
    **_numbered(0x120, "KERNEL_", "WIDTH_M1 HEIGHT_M1 STRIDE"),
    **_numbered(0x123, "", "PARALLEL_MODE ACC_FORMAT ACTIVATION ACTIVATION_MIN ACTIVATION_MAX"),
    **_numbered(0x128, "", "WEIGHT_REGION SCALE_REGION - - - AB_START - BLOCKDEP"),
    **_numbered(0x130, "DMA0_", "SRC_REGION DST_REGION SIZE0 SIZE1"),
    **_numbered(
        0x180, "IFM2_", f"BROADCAST SCALAR - - - PRECISION - - - ZERO_POINT {_TILES} IB_START - REGION"
    ),
    **_numbered(_HAS_DATA | 0x00, "IFM_", _ADDRESSES),
    **_numbered(_HAS_DATA | 0x10, "OFM_", _ADDRESSES),
    **_numbered(_HAS_DATA | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH"),
    **_numbered(_HAS_DATA | 0x24, "", "OFM_SCALE OPA_SCALE OPB_SCALE"),
    **_numbered(_HAS_DATA | 0x30, "DMA0_", "SRC DST LEN SKIP0 SKIP1"),
    **_numbered(_HAS_DATA | 0x80, "IFM2_", _ADDRESSES),
    **_numbered(_HAS_DATA | 0x90, "", "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH"),
}
NAMES = {**_SIGNALS, **OPERATIONS, **_REGISTERS}

# log2(MACs per cycle) -> KiB of on-chip buffer per core, for each product that is simulated.
_PRODUCTS = {0: ("ethos-u55", {5: 16, 6: 16, 7: 24, 8: 48}), 1: ("ethos-u65", {8: 48, 9: 48})}
_U85 = 2
_CONFIGURE, _STREAM, _PADDING = 1, 2, 5
_SHARED_IO = 1


@dataclass(frozen=True)
class Hardware:
    """The configuration that a stream was compiled for."""

    family: str
    macs: int
    shram_bytes: int
    """The on-chip buffer of one core."""

    @property
    def name(self) -> str:
        return f"{self.family}-{self.macs}"

    @property
    def micro_block_depth(self) -> int:
        """How many output channels are computed together, which shapes the weight stream."""
        return 4 if self.macs == 32 else 8


@dataclass(frozen=True, eq=False)
class Stream:
    hardware: Hardware
    words: Sequence[int]

    def commands(self) -> Iterator[tuple[int, str, int]]:
        """Byte offset, name and value of each command up to STOP.

        A command with a data word has that in the low 32 bits of its value, and its parameter above.
        """
        words = iter(enumerate(self.words))
        for position, word in words:
            name, value = NAMES.get(word & 0xFFFF), word >> 16
            if name is None:
                raise StreamError(
                    f"Unknown command 0x{word & 0xFFFF:04x} at offset 0x{4 * position:x} of the command "
                    "stream. The file is damaged, or comes from a newer Vela: compile it again."
                )
            if word & _HAS_DATA:
                value = value << 32 | next(words, (0, 0))[1]
            yield 4 * position, name, value
            if name == STOP:
                return
        raise StreamError(
            "The command stream ends without STOP, so it is cut short. Compile the model again."
        )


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
    if product == _U85:
        raise UnsupportedError(
            "This command stream is for Ethos-U85, whose commands the simulator does not know. "
            "Compile for an Ethos-U55 or Ethos-U65 configuration."
        )
    family, buffers = _PRODUCTS.get(product, ("", {}))
    if log_macs not in buffers:
        raise StreamError(f"The configuration word 0x{word:08x} names no Ethos-U55 or U65. Compile again.")
    return Hardware(family, 1 << log_macs, buffers[log_macs] * 1024)
