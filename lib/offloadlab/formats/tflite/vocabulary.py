"""The import path under which the first release listed TFLite's operators."""

from offloadlab.formats.tflite.operators.registry import OPERATORS as OPERATORS
