"""XNNPACK, LiteRT's CPU delegate."""

from offloadlab.backends.xnnpack.target import Xnnpack

TARGETS = {"xnnpack": lambda: Xnnpack()}
