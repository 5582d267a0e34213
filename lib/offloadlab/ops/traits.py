"""What passes, targets and writers may assume about an operator. Each operator declares its own."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0

    KEEPS_SCALE = auto()
    """Quantized, its data operands and its results usually share one scale and zero point."""
    FIXED_SCALE = auto()
    """Its quantized result has a prescribed scale, which type inference gives."""
    RESCALES = auto()
    """It has an integer form in which each operand and the result have a scale of their own."""

    _SELECTS = auto()
    SELECTS = _SELECTS | KEEPS_SCALE
    """It works on the stored values of its first operand as they are, and so cannot change their scale."""
    _MOVES = auto()
    MOVES = _MOVES | SELECTS
    """It only copies values of its first operand to other places, whatever those values are."""
    JOINS = auto()
    """Each value of its result is a value of one of its operands."""
    ELEMENTWISE = auto()
    """Each value of its result depends only on the values at the same place of its broadcast operands."""
    CONVERTS = auto()
    """It changes how a tensor is stored: its dtype, its quantization, or both."""

    WEIGHTED = auto()
    """A convolution or dense layer: its operands are data, weights and an optional bias."""
    FUSES_ACTIVATION = auto()
    """Runtimes fuse a following ReLU into it, as its attribute `activation`."""
    COMMUTATIVE = auto()
    COMPUTE_HEAVY = auto()
    """It does enough arithmetic to repay a call to an accelerator."""
