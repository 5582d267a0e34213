"""A worker program that misbehaves on request."""

import ctypes
import os
import sys
import tempfile
import weakref
from pathlib import Path

_living = weakref.WeakSet()


def echo(value):
    return value


def pid():
    return os.getpid()


def variable(name):
    return os.environ.get(name)


def chatter():
    for descriptor in (1, 2):
        os.write(descriptor, b"\xff\0noise\n" * 50_000)
    print("more noise")
    return sys.stdin.read()


def fail():
    print("the detail")
    raise RuntimeError("bad \x01\x7fthing")


def leave():
    sys.exit(2)


def crash(signal):
    os.write(1, b"early\n" * 10_000 + b"last words\n")
    os.kill(os.getpid(), signal)


def hang(note):
    """Write our process id and a temporary file's path to `note`; then block with the GIL held."""
    Path(f"{note}.draft").write_text(f"{os.getpid()} {os.getppid()} {tempfile.mkstemp()[1]}")
    Path(f"{note}.draft").rename(note)
    ctypes.PyDLL(None).sleep(100)


def living():
    return len(_living)


class Adder:
    def __init__(self, amount):
        self.amount = amount
        _living.add(self)

    def add(self, value):
        return value + self.amount
