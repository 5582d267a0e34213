"""What a converted file remembers of its original."""

import offloadlab as ol
from offloadlab.formats import tflite
from offloadlab.formats.tflite import provenance


def test_a_damaged_record_is_named_and_the_model_still_loads():
    data = tflite.write(ol.convert(ol.load(ol.examples.model("onnx")), "tflite")).data
    sound = ol.load(data)
    record = bytes(sound.origin.encoding.metadata[provenance.NAME])
    damaged = ol.load(data.replace(record, record[::-1]))
    assert ol.structural_equal(damaged, sound)
    assert "It was converted from" in " ".join(sound.origin.notes)
    assert "record of its conversion is damaged" in " ".join(damaged.origin.notes)
    assert not any("conversion" in note for note in ol.load(ol.examples.model()).origin.notes)
