"""This machine's processor. Libraries pick their kernels by its vector extensions, and so can a verdict."""

import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

# Those that change how sums are formed. The many others of AVX-512 come with avx512f.
_VECTOR = re.compile(
    r"sse4_1|avx2?|avx512f|avx.*(vnni.*|bf16|fp16)|fma|f16c|amx.*|asimd.*|neon|sve2?|sme2?|i8mm|bf16"
)


@cache
def description() -> str:
    if sys.platform == "linux":
        name, extensions = from_cpuinfo(Path("/proc/cpuinfo").read_text("utf-8"))
    else:
        import numpy as np

        found = np.show_config(mode="dicts")["SIMD Extensions"]
        name, extensions = _name_elsewhere(), [*found.get("baseline", ()), *found.get("found", ())]
    return f"{name or platform.machine()}, with {' '.join(extensions) or 'no known vector extension'}"


def from_cpuinfo(text: str) -> tuple[str, list[str]]:
    """The first core's name and vector extensions. An Arm core has numbers in place of a name."""
    pairs = (line.partition(":") for line in text.partition("\n\n")[0].splitlines())
    core = {key.strip(): value.strip() for key, _, value in pairs}
    name = core.get("model name", "")
    if not name and "CPU part" in core:
        name = f"Arm part {core['CPU part']} of implementer {core.get('CPU implementer')}"
    flags = core.get("flags", core.get("Features", "")).split()
    return name, sorted(filter(_VECTOR.fullmatch, flags))


def _name_elsewhere() -> str:
    if sys.platform != "darwin":
        return platform.processor()
    command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
