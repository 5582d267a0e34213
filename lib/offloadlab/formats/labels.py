"""The names that files have for operators which stay opaque, and which other layers still recognise."""

DETECTOR = "TFLite_Detection_PostProcess"
"""Its results are boxes, their classes, their scores, and how many rows of those it has filled."""
