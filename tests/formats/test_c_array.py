import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.formats.c_array import embedded_model
from tests.support.onnx_models import model_bytes
from tests.support.tflite_files import Sketch


def tflite(size):
    s = Sketch()
    data = s.operator("RELU", [s.input((size,))], [s.output((size,))]).data
    return data + bytes(-len(data) % 8)


MODEL = tflite(4)


def numbers(data=MODEL, form="0x{:02x}", dtype="u1", line_end="\n"):
    texts = [form.format(number) for number in np.frombuffer(data, dtype).tolist()]
    return f",{line_end}".join("  " + ", ".join(texts[i : i + 12]) for i in range(0, len(texts), 12))


def strings(data, form):
    """Printable characters stand for themselves, unless they would be taken into an escape."""
    texts = [chr(n) if chr(n) in "TL/*{};,' " else form.format(n) for n in data]
    return "\n".join(f'"{"".join(texts[i : i + 20])}"' for i in range(0, len(texts), 20))


CONTINUED = " \\\n"
SOURCES = {
    "xxd": f"unsigned char m_tflite[] = {{\n{numbers()}\n}};\nunsigned int m_tflite_len = {len(MODEL)};\n",
    "xxd from a pipe": numbers() + "\n",
    "TFLite Micro": f'#include "m.h"\n\nalignas(16) const uint8_t g_m[] = {{{numbers(form="{:#x}")},}};',
    "attributes": f'uint8_t m[{len(MODEL)}] __attribute__((section("nn"), aligned(16))) = '
    f"{{{numbers(form='0X{:02X}u')}}};",
    "namespaces and functions": f"namespace arm {{ namespace app {{ const uint8_t m[] MODEL_ATTRIBUTE =\n"
    f"{{{numbers()}}};\nconst uint8_t* get() {{ return m; }} }} }}",
    "comments": f"\ufeff/* © Müller's {{1, 2}} */\r\n// old[] = {{{numbers(tflite(5), line_end='')}}};\r\n"
    f"char m[] = {{ // it's here\r\n{numbers(line_end=' /* 12, } */')}}};\r\n",
    "decimal": f"std::array<uint8_t, {len(MODEL)}> m{{{{{numbers(form='{}')}}}}};",
    "signed and cast": f"const char m[] = {{{numbers(form='(char){}', dtype='i1')}}};",
    "octal": f"const char m[] = {{{numbers(form='0{:o}')}}};",
    "characters": "const char m[] = {" + numbers(form="'\\x{:x}'").replace("'\\x54'", "'T'") + "};",
    "words": f"const uint32_t m[] = {{{numbers(form='{:#x}UL', dtype='<u4')}}};",
    "long words": f"const uint64_t m[] = {{{numbers(form='{:#x}', dtype='<u8')}}};",
    "macro": f"#define MODEL {{{numbers(line_end=CONTINUED)}}}\n",
    "strings": "const char m[] =\n" + strings(MODEL, "\\x{:02x}") + ";",
    "other arrays": f'const char* names[] = {{"a", "b"}}; float in[] = {{0.5f}}; char m[] = {{{numbers()}}};'
    "int8_t sample[] = {1, -2, 3, 4, 5, 6, 7, 8, 9};",
    "twice the same": f"#if A\nchar m[] = {{{numbers()}}};\n#else\nchar m[] = {{{numbers()}}};\n#endif",
}


@pytest.mark.parametrize("form", SOURCES)
def test_every_form_is_the_model_itself(form, tmp_path):
    (tmp_path / "model.cc").write_bytes(SOURCES[form].encode())
    origin = ol.load(tmp_path / "model.cc").origin
    assert (origin.name, origin.data, origin.notes) == ("model.cc", MODEL, ())
    assert origin.sha256 == hashlib.sha256(MODEL).hexdigest()


@given(st.binary(max_size=60), st.sampled_from(["\\x{:x}", "\\{:o}", "\\{:03o}"]))
def test_any_bytes_come_back(tail, form):
    data = MODEL[:8] + tail
    for text in (strings(data, form), f"{{{numbers(data)}}}"):
        assert embedded_model(f"char m[] = {text};".encode(), "m.h").data == data


def test_a_long_array_on_one_line():
    data = MODEL[:8] + np.random.default_rng(0).bytes(50_000)
    assert embedded_model(f"char m[] = {{{','.join(map(str, data))}}};".encode(), "m.h").data == data


def test_an_onnx_model():
    data = model_bytes("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert ol.load(f"char m[] = {{{numbers(data)}}};".encode()).nodes[0].label == "Relu"


def test_a_stale_length_gets_a_note():
    graph = ol.load(f"char m[] PROGMEM = {{{numbers()}}}; int m_len = 2488;".encode())
    assert graph.origin.notes == (
        f"The array m has {len(MODEL)} bytes, but the file gives its length as 2,488.",
    )


BAD = {
    "2 models, in the arrays a and b": f"char a[] = {{{numbers()}}}; char b[] = {{{numbers(tflite(5))}}};",
    "cut short, inside the array m_tflite": SOURCES["xxd"][:400],
    "cut short or damaged": f"char m[] = {{{numbers(MODEL[:100])}}};",
    r"has '\.\.\.' where a number of 8 bits": f"char m[] = {{{numbers()}, ...}};",
    "has '256' where": f"char m[] = {{{numbers()}, 256}};",
    "only declares the array g_model": '#pragma once\nextern "C" const unsigned char g_model[];\n',
    "none of its arrays is a TFLite or ONNX model": "const int8_t weights[] = {1, 2, 3};",
}


@pytest.mark.parametrize("message", BAD)
def test_source_without_one_whole_model_says_why(message):
    with pytest.raises(ol.ModelError, match=message):
        ol.load(BAD[message].encode())


def test_what_powershell_redirects_is_to_be_saved_as_utf_8():
    with pytest.raises(ol.ModelError, match="save it as UTF-8"):
        ol.load(SOURCES["xxd"].encode("utf-16"))
