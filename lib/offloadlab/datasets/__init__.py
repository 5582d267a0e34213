"""Real inputs, streamed from arrays, NumPy files or images, with their labels."""

from offloadlab.datasets.binding import Arrays
from offloadlab.datasets.dataset import Dataset, SampleData, Samples

__all__ = ["Arrays", "Dataset", "SampleData", "Samples"]
