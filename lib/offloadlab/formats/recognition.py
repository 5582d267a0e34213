"""Tells models from the other files that people take for them, by content alone."""

import re
from pathlib import Path

from offloadlab.base.errors import ModelError
from offloadlab.base.words import listing

_EXPORT_TORCH = "Export it with torch.onnx.export, and load the .onnx file."
_EXPORT_KERAS = "Convert it with tf.lite.TFLiteConverter, and load the .tflite file."
_UNPACK = "Unpack it, and load the .tflite or .onnx file inside."

_BY_START = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Fetch that with `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "is a saved web page (HTML), not a model. Download the file itself, by its raw link."
    ),
    rb"\xff\xfe.\0|\xfe\xff\0": "is UTF-16 text. If it holds a model as a C array, save it as UTF-8.",
    rb"\x89HDF": f"is a Keras (HDF5) file, not a TFLite or ONNX model. {_EXPORT_KERAS}",
    rb"\x80[\x02-\x05]": f"is a PyTorch checkpoint or other pickle, which is never opened. {_EXPORT_TORCH}",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": f"is a compressed or tar archive. {_UNPACK}",
    rb"\x93NUMPY": "is a NumPy array, not a model. Give it as the inputs of one.",
    rb"GGUF": "is a GGUF file, not a TFLite or ONNX model. Export the model to one of those.",
    rb".{4}\0{4}\{\"": f"is a safetensors file, which holds weights but no graph. {_EXPORT_TORCH}",
    rb".{4}ORTM": "is in ONNX Runtime's own .ort format. Load the .onnx file that it was made from.",
    rb".{4}BP\d\d": "is an ExecuTorch program bundled with test data. Load its plain .pte file.",
    rb".{4}FT\d\d": "holds the weights of an ExecuTorch program, but no graph. Load the .pte file.",
    rb"\x08\x01\x12.{0,2000}(serve|tensorflow)": f"is a TensorFlow SavedModel. {_EXPORT_KERAS}",
}

# The tags that ModelProto's fields have. Every known exporter starts with the first, the IR version.
_ONNX_TAGS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"


def recognise(data: bytes, name: str) -> str:
    """The name of the data's format. For anything but a model, raises an error that says what it is."""
    if data[4:8] == b"TFL3":
        return "tflite"
    if data[4:8] == b"TOSA" and b"\0" in data[:4]:
        return "tosa"
    if re.fullmatch(rb"ET\d\d", data[4:8]) and b"\0" in data[:4]:
        return "executorch"
    if not data:
        raise ModelError(f"{name} is empty (0 bytes). Download or export the model again.")
    if data.startswith(b"PK"):
        raise ModelError(f"{name} {_archive(data)}")
    for pattern, complaint in _BY_START.items():
        if re.match(pattern, data[:4096], re.DOTALL):
            raise ModelError(f"{name} {complaint}")
    is_text = data[:64].isascii() and "".join(data[:64].decode().split()).isprintable()
    if data[0] in _ONNX_TAGS and not is_text:
        return "onnx"
    if len(data) < 8 and not is_text:
        raise ModelError(f"{name} is cut short: it has only {len(data)} bytes. Download or export it again.")
    if is_text:
        start = f"is text, starting with “{' '.join(data[:24].decode().split())}”"
    else:
        start = f"starts with the bytes {data[:8].hex(' ')}"
    raise ModelError(
        f"{name} is not a TFLite or ONNX model, a TOSA graph or an ExecuTorch program: it {start}. "
        "Check that this is the file you meant."
    )


def _archive(data: bytes) -> str:
    """What to say of a zip file, going by the names of its members, which are stored uncompressed."""
    names = data[:65536] + data[-65536:]
    if b"data.pkl" in names or b"archive_format" in names:
        return f"is a PyTorch file, not a TFLite or ONNX model. {_EXPORT_TORCH}"
    if b"model.weights.h5" in names:
        return f"is a Keras file, not a TFLite or ONNX model. {_EXPORT_KERAS}"
    return f"is a zip archive, not a model. {_UNPACK}"


def folder_advice(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return f"It holds a TensorFlow SavedModel. {_EXPORT_KERAS}"
    models = sorted(
        path.name for path in folder.iterdir() if path.suffix in (".tflite", ".onnx", ".pte", ".tosa")
    )
    return (
        f"Name a file in it, such as {listing(models[:3], 'or')}."
        if models
        else "Name a .tflite or .onnx file."
    )
