"""One look for every picture, plot and table.

The hues are from Okabe and Ito's set for colour-blind readers. Colour never speaks alone: a word, a mark
or a line style says the same.
"""

ACCELERATOR = "#0072B2"
HOST = "#E69F00"
FAULT = "#D55E00"
GOOD = "#009E73"
PATH = "#A8447F"
"""The set's reddish purple, darkened to be read as text."""
INK = "#1F2933"
MUTED = "#5F6B78"
RULE = "#D5DAE0"
UNKNOWN = "#E4E7EB"
SERIES = (ACCELERATOR, GOOD, PATH, "#56B4E9", HOST, FAULT, INK)
"""For things that only need telling apart, such as several targets."""
DIVERGING = "PuOr_r"


def tint(colour: str, strength: float) -> str:
    """The colour thinned with white: 1 is the colour itself."""
    return "#" + "".join(f"{round(255 - (255 - part) * strength):02X}" for part in _parts(colour))


def ink_on(fill: str) -> str:
    """The text colour that can be read on that fill."""
    red, green, blue = _parts(fill)
    return INK if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#FFFFFF"


def _parts(colour: str) -> bytes:
    return bytes.fromhex(colour[1:7])
