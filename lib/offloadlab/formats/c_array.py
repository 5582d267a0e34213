"""Finds a model in C or C++ source, as `xxd -i` and the generators of firmware projects write it.

Declarations vary without end, so they are not parsed: an array is the model if its contents start like one.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.base.words import listing

_COMMENT_OR_LITERAL = re.compile(
    rb"""//[^\r\n]*|/\*.*?\*/|"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]|\\.\w*)'""", re.DOTALL
)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))", re.DOTALL)
_NAMED_ESCAPES = dict(zip(b"abtnvfr", range(7, 14), strict=True))
# In the innermost braces or, once `_plain` has made them hexadecimal, in adjacent strings.
_CONTENTS = re.compile(rb'\{(?P<numbers>[^{}"]*+)(?P<end>\}|\Z)|(?P<strings>(?:"[0-9a-f]*"\s*)+)')
_NUMBER = re.compile(
    rb"\s*(?:\([\w\s:]+\))?\s*(?P<sign>[+-]?)\s*(?:(?P<octal>0[0-7]+)|(?P<other>0x[0-9a-f]+|0b[01]+|0|[1-9]\d*))"
    rb"[ul]*\s*",
    re.IGNORECASE,
)
_NAME = re.compile(rb"(\w+)\s*\[[^\]]*\]|#\s*define\s+(\w+)|(\w+)\s*=?[\s{]*\Z")
# The field for the IR version, and then one of the others that a model may start with.
_ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")


@dataclass(frozen=True)
class Embedded:
    data: bytes
    notes: tuple[str, ...]


def embedded_model(source: bytes, title: str) -> Embedded | None:
    """None unless the file is C source with an array in it."""
    if re.search(rb"[\0-\x08]", source[:4096]) or re.match(rb"(\xef\xbb\xbf)?\s*<", source):
        return None
    code = _COMMENT_OR_LITERAL.sub(_plain, re.sub(rb"\\\r?\n|\A\xef\xbb\xbf", b"", source))
    # Given its input through a pipe, xxd writes only the numbers.
    models = dict(_models(code if b"{" in code or b'"' in code else b"{%s}" % code, title))
    if len(models) > 1:
        raise ModelError(
            f"{title} holds {len(models)} models, in the arrays {listing(models.values(), most=4)}. "
            "Copy the one to check into a file of its own."
        )
    for data, name in models.items():
        return Embedded(data, tuple(_length_notes(code, name, len(data))))
    if re.search(rb"\][^;{}]{0,200}=\s*[{\"]", code):
        raise ModelError(
            f"{title} is C source, but none of its arrays is a TFLite or ONNX model. Code that was generated "
            "from a model cannot be read: give the model itself."
        )
    if declared := re.search(rb"\bextern\b[^;{]*?(\w+)\s*\[", code):
        raise ModelError(
            f"{title} only declares the array {declared[1].decode()}. Give the .c or .cc file that has it."
        )
    return None


def _plain(found: re.Match[bytes]) -> bytes:
    """A comment as a space, a character as its number, and a string in hexadecimal."""
    text = found[0]
    if text.startswith(b"/"):
        return b" "
    content = _ESCAPE.sub(_unescaped, text[1:-1])
    return b"%d" % content[0] if text.startswith(b"'") else b'"%s"' % content.hex().encode()


def _unescaped(found: re.Match[bytes]) -> bytes:
    hexadecimal, octal, other = found.groups()
    if other:
        return bytes([_NAMED_ESCAPES.get(other[0], other[0])])
    return bytes([(int(hexadecimal, 16) if hexadecimal else int(octal, 8)) % 256])


def _models(code: bytes, title: str) -> Iterator[tuple[bytes, str]]:
    """Each array that starts like a model, with its name."""
    for found in _CONTENTS.finditer(code):
        if found["strings"]:
            data = bytes.fromhex(found["strings"].replace(b'"', b"").decode())
            if _is_model(data):
                yield data, _name(code, found.start())
        elif width := _element_width(found["numbers"]):
            name = _name(code, found.start())
            if not found["end"]:
                raise ModelError(f"{title} is cut short, inside the array {name}. Copy or generate it again.")
            try:
                yield _packed(found["numbers"], width), name
            except ValueError as error:
                raise ModelError(f"The array {name} in {title} {error}. Generate it again.") from None


def _is_model(data: bytes) -> bool:
    return data[4:8] in (b"TFL3", b"ET12") or _ONNX_START.match(data) is not None


def _element_width(numbers: bytes) -> int | None:
    """The bytes in each element with which the array starts like a model. Wider ones align it in memory."""
    for width in (1, 2, 4, 8):
        try:
            if _is_model(_packed(b",".join(numbers[:4096].split(b",")[: 8 // width]), width)):
                return width
        except ValueError:
            continue
    return None


def _packed(numbers: bytes, width: int) -> bytes:
    value = functools.cache(lambda text: _value(text, 8 * width))
    # A piece at a time: a list of all the numbers would take forty times the model's memory.
    pieces = re.finditer(rb"(.{1,65536}[^,]*),?", numbers.rstrip().removesuffix(b","), re.DOTALL)
    return b"".join(np.array(list(map(value, p[1].split(b","))), f"<u{width}").tobytes() for p in pieces)


def _value(text: bytes, bits: int) -> int:
    if found := _NUMBER.fullmatch(text):
        size = int(found["octal"], 8) if found["octal"] else int(found["other"], 0)
        number = -size if found["sign"] == b"-" else size
        if -(2 ** (bits - 1)) <= number < 2**bits:
            return number % 2**bits
    shown = " ".join(text[:200].decode("ascii", "replace").split())[:40]
    raise ValueError(f"has {shown!r} where a number of {bits} bits should be")


def _name(code: bytes, start: int) -> str:
    statement = code[max(start - 400, 0) : start].rpartition(b";")[2]
    names = _NAME.findall(statement)
    # What follows the brackets, such as PROGMEM, is an attribute.
    best = next((name for kind in (0, 1, 2) for found in names[::-1] if (name := found[kind])), b"(unnamed)")
    return best.decode()


def _length_notes(code: bytes, name: str, size: int) -> Iterator[str]:
    """People paste a new model in and leave the old length, which firmware may then copy the model by."""
    stated = re.search(rb"%s_(?:len|length|size)\s*=\s*(\d{1,12})\s*;" % re.escape(name.encode()), code)
    if stated and int(stated[1]) != size:
        yield f"The array {name} has {size:,} bytes, but the file gives its length as {int(stated[1]):,}."
