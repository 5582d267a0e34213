"""Arm Ethos-U: Vela places and compiles, and a functional simulator executes its command streams.

target, reasons   placement, and why an operator stays on the host
engine            regions that are compiled on their own
build             a source with its compiled model: cost, run and trace
memory_map        Vela's allocation, by the user's tensors and operators
board_file        the file to flash, and the command that gives it
tuning            the options to try for a budget
source_file       the file that Vela is given
failures          the operators that Vela fails on, and what makes it compile
options, remarks  checks of the options; what a plan says about the file as a whole
host              TFLite Micro, which runs what Vela leaves to the Cortex-M
state             which of a compiled model's state is which of its source's
schedules         Vela's schedule for one subgraph of several
overlaps          the loops and branches that may overwrite a tensor
alignment         which source operators each `ethos-u` operator stands for
gathers           what Vela's reports lose about GATHER and SCATTER_ND
taps              which source tensors the operations write
compiled          runs a whole compiled model, host operators included
configurations    the NPUs that there are targets for
faults/           the patterns that Vela is known to get wrong
vela/             calls Vela in a worker, and reads its reports
simulator/        executes a command stream, seeing only its bytes
supplied/         ties a file that the user compiled to its source, or shows it without one
tosa/             TOSA graphs and ExecuTorch programs
"""

from functools import partial

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.configurations import ACCELERATORS
from offloadlab.backends.ethos_u.supplied.without_source import plan_of
from offloadlab.backends.ethos_u.target import EthosU, accelerator_of
from offloadlab.backends.ethos_u.tosa.plans import PROGRAMS
from offloadlab.partitioning import CompiledFiles

TARGETS = {name: partial(EthosU, name) for name in ACCELERATORS}
COMPILED_FILES = (
    CompiledFiles("Vela", compiled.is_compiled, accelerator_of, compiled.prepare, plan_of),
    PROGRAMS,
)
