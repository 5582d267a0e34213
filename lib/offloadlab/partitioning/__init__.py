"""Deciding where each operator runs, and running the result."""

from offloadlab.partitioning.constraints import Constraint, Refusal, require
from offloadlab.partitioning.engine import Cost, Engine, EngineInfo, Executable, WholeModel
from offloadlab.partitioning.execution import compile_plan
from offloadlab.partitioning.faults import inject
from offloadlab.partitioning.packing import pack_calls
from offloadlab.partitioning.partitioner import partition
from offloadlab.partitioning.plan import Plan, Row, pack_io
from offloadlab.partitioning.region import Region
from offloadlab.partitioning.rules import Pattern, Target, pattern
from offloadlab.partitioning.target import BaseTarget, Tolerance
from offloadlab.partitioning.toolchain import CompiledFiles, Group, Placement, Toolchain

__all__ = [
    "BaseTarget",
    "CompiledFiles",
    "Constraint",
    "Cost",
    "Engine",
    "EngineInfo",
    "Executable",
    "Group",
    "Pattern",
    "Placement",
    "Plan",
    "Refusal",
    "Region",
    "Row",
    "Target",
    "Tolerance",
    "Toolchain",
    "WholeModel",
    "compile_plan",
    "inject",
    "pack_calls",
    "pack_io",
    "partition",
    "pattern",
    "require",
]
