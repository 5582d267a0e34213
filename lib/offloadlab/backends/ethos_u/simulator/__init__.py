"""A functional simulator of Ethos-U command streams. It sees only the bytes of a compiled model.

payload      the driver's wrapping around a stream, which names the hardware
commands     a stream's command words, and what an architecture must say about them
fields       the registers that the architectures lay out alike
operations   the records that commands decode to
executor     runs operations in stream order
disassembly  the same operations, for reading

memory       regions, tiles and layouts
transfers    the DMA
kernels      runs a computation, a band of rows at a time, with the modules below
windows      the patches that a kernel slides over, and pooling
elementwise  the operands of elementwise operations
filters      convolution with decoded weights
rounding     scaling by a multiplier and a shift
output       zero point, clamp and tables

u55/         the architecture of Ethos-U55 and U65: its registers, weights and arithmetic
u85/         that of Ethos-U85
"""
