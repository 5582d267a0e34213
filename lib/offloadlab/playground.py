"""Widgets to learn with. Each has a few controls, and runs the real targets again when one moves."""

from offloadlab.views.widgets.playground.convolution import convolution
from offloadlab.views.widgets.playground.rounding import rounding

__all__ = ["convolution", "rounding"]
