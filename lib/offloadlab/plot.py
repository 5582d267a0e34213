"""Matplotlib plots of errors and cost. Where nothing was measured, the plot says why."""

from offloadlab.views.plots.arena import arena
from offloadlab.views.plots.chart import side_by_side
from offloadlab.views.plots.cost import cycles, memory
from offloadlab.views.plots.drift import drift
from offloadlab.views.plots.errors import histogram, layers, scatter
from offloadlab.views.plots.sweep import sweep

__all__ = ["arena", "cycles", "drift", "histogram", "layers", "memory", "scatter", "side_by_side", "sweep"]
