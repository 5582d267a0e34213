import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps

from offloadlab.workers.child import wire

arrays = nps.arrays(
    nps.integer_dtypes() | nps.floating_dtypes() | nps.boolean_dtypes(),
    nps.array_shapes(min_dims=0, min_side=0, max_side=4),
)


def packed(message):
    return b"".join(wire.encode(message))


@given(st.lists(arrays, max_size=3), st.binary(), st.text(), st.integers(1, 9))
def test_messages_survive_arriving_in_pieces(values, blob, text, piece):
    values += [value.T for value in values]
    stream = io.BytesIO(packed({"values": values, "nested": [{"blob": blob}], "text": text}))
    message = wire.decode(lambda buffer: stream.readinto(buffer[:piece]))
    assert (message["nested"], message["text"], stream.read()) == ([{"blob": blob}], text, b"")
    for sent, received in zip(values, message["values"], strict=True):
        assert (received.dtype, received.shape) == (sent.dtype, sent.shape)
        assert received.tobytes() == sent.tobytes()
        assert received.flags.writeable and received.flags.aligned


def test_a_message_cut_anywhere_is_noticed():
    whole = packed([np.arange(3)])
    for length in range(len(whole)):
        with pytest.raises(EOFError):
            wire.decode(io.BytesIO(whole[:length]).readinto)


@pytest.mark.parametrize("value", [object(), np.array([{}])])
def test_python_objects_do_not_travel(value):
    with pytest.raises(TypeError, match="Only JSON values"):
        wire.encode(value)
