"""What can be varied in a generated graph, such as "stride" or "channels".

A recipe names each knob where it needs it, so building a graph once also says which knobs it has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Knob:
    usual: Any
    choices: Sequence[Any] = ()
    """Empty for a number from `low` to `high`, which is whole if `usual` is."""
    low: float = 0
    high: float = 0
    is_mode: bool = False
    """Whether other limits may hold for each of its choices."""


@dataclass
class Knobs:
    settings: Settings
    numbers: np.random.Generator | None
    """Without it, each constant repeats its highest value, which is quicker and serves for placing."""
    met: dict[str, Knob] = field(default_factory=dict)
    growth: float = 1
    """How much larger than its data the last product's results are."""

    def choice(self, name: str, *choices: Any, is_mode: bool = False) -> Any:
        self.met[name] = Knob(choices[0], choices, is_mode=is_mode)
        chosen = self.settings.get(name, choices[0])
        return chosen if chosen in choices else choices[0]

    def number(self, name: str, usual: float, low: float = 1, high: float = 2**17) -> Any:
        self.met[name] = Knob(usual, low=low, high=high)
        return self.settings.get(name, usual)

    def pair(self, name: str, usual: int) -> tuple[int, int]:
        """Both sides move together, unless the width is set apart."""
        both = self.number(name, usual, high=300)
        return both, self.number(f"{name} across", both, high=300)
