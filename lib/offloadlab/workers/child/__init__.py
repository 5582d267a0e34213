"""The code that runs inside a worker.

It is sent to the worker as source text, so that a device needs no copy of offloadlab. A file here
may therefore import only the standard library, NumPy and its own runtime.
"""
