"""A functional simulator of Ethos-U command streams. It sees only the bytes of a compiled model.

payload      the driver's wrapping around a stream, which names the hardware
commands     a stream's command words, and what an architecture must say about them
operations   the records that they decode to
memory       regions, tiles and layouts
windows      the patches that a kernel slides over
executor     runs operations in stream order
disassembly  the same operations, for reading
u55/         the architecture of Ethos-U55 and U65: its registers, weights and arithmetic
"""
