"""Matplotlib plots. Each draws on `ax`, or on a new figure, and returns the Axes."""

from offloadlab.views.plots.cost import cycles, memory
from offloadlab.views.plots.errors import histogram, layers, scatter
from offloadlab.views.plots.sweep import sweep

__all__ = ["cycles", "histogram", "layers", "memory", "scatter", "sweep"]
