"""Deciding where each operator runs, and running the result."""

from offloadlab.partitioning.compiled_files import CompiledFiles
from offloadlab.partitioning.constraints import Constraint, Refusal, require
from offloadlab.partitioning.executable import Cost, EngineInfo, Executable, WholeModel
from offloadlab.partitioning.execution import compile_plan
from offloadlab.partitioning.faults import inject
from offloadlab.partitioning.interfaces import BaseTarget, Engine, Region, Tolerance
from offloadlab.partitioning.packing import pack_calls
from offloadlab.partitioning.partitioner import partition
from offloadlab.partitioning.plan import Plan, Row
from offloadlab.partitioning.repartition import repartition
from offloadlab.partitioning.rules import NoEngine, Pattern, Target, pattern
from offloadlab.partitioning.subgraphs import pack_io
from offloadlab.partitioning.toolchain import Group, Placement, Toolchain

__all__ = [
    "BaseTarget",
    "CompiledFiles",
    "Constraint",
    "Cost",
    "Engine",
    "EngineInfo",
    "Executable",
    "Group",
    "NoEngine",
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
    "repartition",
    "require",
]
