"""The result of a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.files import PathLike
from offloadlab.comparison import answer, result_writer
from offloadlab.comparison.measurements import Measurements

if TYPE_CHECKING:
    import pandas


@public
class Comparison(Measurements, Displayable):
    """What running a plan beside the reference showed. `ol.compare` makes one.

    Attributes:
        passed: Whether the verdict is "exact" or "rounding", and no limit such as `min_agreement` is missed.
        verdict: The outcome: "exact", "rounding", "mismatch", "unchecked" or "not-offloaded".
        answer: The verdict and the findings that explain it, in a few sentences.
        operators: For each operator, its placement, `local_error`, `accumulated_error` and `cycles`.
        culprits: The operators whose local error is beyond tolerance.
        coverage: The offloaded operators that were `compared`, `not_exercised` and `not_compared`.
        outputs: For each output of the model, its `name` and `error`.
        accuracy: Top-1 accuracy on both sides, or None if the inputs had no labels.
        agreement: The share of samples to which both sides give the same class, with or without labels.
            None if the model gives no classes.
        metrics: The means of `metric=`, and the built-in agreement of class maps or boxes, by name.
        recording: With `outputs=`, what reproduces the recorded outputs; otherwise None.
        budget: The `ol.Budget` that it was held to, or None.
        plan: The plan that ran.
        samples: How many samples ran.
        arithmetic: Whose rounding the reference followed.

    Methods:
        save: Write the result as a JSON file.
        to_dict: The same content as plain values.
        to_frame: The operators as a DataFrame.
    """

    @property
    def answer(self) -> str:
        return answer.text(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values.

        Returns:
            What `save` writes. The manual's page on comparisons lists the fields.
        """
        return result_writer.to_dict(self)

    def save(self, path: PathLike) -> None:
        """Write `to_dict()` as a JSON file, which can serve as a baseline.

        Args:
            path: The file to write. Missing folders are created.
        """
        result_writer.save(self.to_dict(), path)

    def to_frame(self) -> pandas.DataFrame:
        """The operator table, for sorting and filtering.

        Returns:
            One row per operator, with its placement, reasons, cycles and error statistics.
        """
        return result_writer.to_frame(self)

    def __str__(self) -> str:
        return self.answer

    def __repr__(self) -> str:
        return f"<comparison: {self.verdict}. {'Recorded outputs.' if self.recording else self.plan.summary}>"
