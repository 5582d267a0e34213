"""The result of a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from offloadlab.base.display import Displayable
from offloadlab.base.files import PathLike
from offloadlab.comparison import answer, result_writer
from offloadlab.comparison.measurements import Measurements

if TYPE_CHECKING:
    import pandas


class Comparison(Measurements, Displayable):
    """What running a plan beside the reference showed. `ol.compare` makes one.

    Attributes:
        passed: Whether the verdict is "exact" or "rounding".
        verdict: "exact", "rounding", "mismatch", "unchecked" or "not-offloaded".
        answer: The verdict and what stands behind it, in a few sentences.
        operators: For each operator, its placement, `local_error`, `accumulated_error` and `cycles`.
        culprits: Those of the operators whose own error is beyond tolerance.
        outputs: For each output of the model, its `name` and `error`.
        accuracy: Top-1 accuracy on both sides, if the inputs had labels.
        plan: The plan that ran.
    """

    @property
    def answer(self) -> str:
        return answer.text(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        return result_writer.to_dict(self)

    def save(self, path: PathLike) -> None:
        """Write `to_dict()` as a JSON file, which can serve as a baseline.

        Args:
            path: The file to write. Missing folders are created.
        """
        result_writer.save(self.to_dict(), path)

    def to_frame(self) -> pandas.DataFrame:
        """A table with one row per operator."""
        return result_writer.to_frame(self)

    def __str__(self) -> str:
        return self.answer

    def __repr__(self) -> str:
        return f"<comparison: {self.verdict}. {'Recorded outputs.' if self.recording else self.plan.summary}>"
