"""Real inputs, streamed from arrays, NumPy files or images, with their labels."""

from offloadlab.datasets.dataset import Dataset, Samples

__all__ = ["Dataset", "Samples"]
