"""Matplotlib plots. Each draws on `ax`, or on a new figure, and returns the Axes."""

from offloadlab.views.cost_plots import cycles, memory
from offloadlab.views.error_plots import histogram, layers, scatter
from offloadlab.views.sweep_plot import sweep

__all__ = ["cycles", "histogram", "layers", "memory", "scatter", "sweep"]
