"""Arm Ethos-U55 and U65: a functional simulator of Vela's command streams, and the engine around it.

The simulator sees only the bytes of a compiled model:

    commands     the driver payload and its command words
    operations   what the registers mean at each operation
    memory       regions, tiles and layouts
    weights      the weight and scale streams
    arithmetic   rounding, the operations' formulas and the output stage
    simulator    runs operations in stream order
    disassembly  the same operations, for reading

Around it:

    compiled     runs a whole compiled model, host operators included
    compiler     calls Vela and reads its reports
    alignment    which source operators each `ethos-u` operator stands for
    taps         which source tensors the operations write
    build        a source with its compiled model: cost, run and trace
    supplied     the same for a file that the user compiled
    differences  how such a file differs from a fresh compile
    constants    which stored bytes each operation uses
    engine       regions that are compiled on their own
"""

from functools import partial

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.target import ACCELERATORS, EthosU, accelerator_of
from offloadlab.partitioning import CompiledFiles

TARGETS = {name: partial(EthosU, name) for name in ACCELERATORS}
COMPILED_FILES = CompiledFiles("Vela", compiled.is_compiled, accelerator_of, compiled.prepare)
