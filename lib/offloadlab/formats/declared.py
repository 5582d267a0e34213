"""A model's inputs as its file declares them, before any open axis is given a size."""

from offloadlab.base import limits
from offloadlab.base.errors import Error
from offloadlab.base.files import PathLike, user_path
from offloadlab.formats.c_array import embedded_model
from offloadlab.formats.format import DeclaredShapes
from offloadlab.formats.recognition import recognise
from offloadlab.formats.registry import named
from offloadlab.ops.registry import NONSENSE


def declared_inputs(model: PathLike, signature: str | None = None) -> DeclaredShapes:
    """Empty for what is not a sound model file, or cannot be read twice. Loading it says what is wrong."""
    try:
        path = user_path(model)
        if not path.is_file():
            return {}
        limits.FILE_BYTES.check(path.stat().st_size, path.name)
        data = path.read_bytes()
        data = embedded.data if (embedded := embedded_model(data, path.name)) else data
        if signature is not None:
            from offloadlab.formats.tflite.subgraphs import with_signature_first

            data = with_signature_first(data, signature)
        return named(recognise(data, path.name)).declared_inputs(data)
    except (Error, OSError, *NONSENSE):
        return {}
