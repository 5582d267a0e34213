"""The search of Vela's options for a given amount of SRAM.

Its scheduler is a heuristic: less memory is sometimes faster, and a plan can end above the size that it aimed
for. So several sizes are compiled, and none is inferred from its neighbours.
"""

from collections.abc import Callable
from dataclasses import replace

from offloadlab.backends.ethos_u.vela.compiler import Compilation, Options
from offloadlab.partitioning import Cost

_SIZES = 6
_ALIGNMENT = 16


def search(given: Compilation, ram_bytes: int | None, cost_with: Callable[[Options], Cost]) -> None:
    """Calls `cost_with` for each set of options that is worth trying. `given` has the user's own."""
    options = given.options
    fastest = cost_with(replace(options, optimise=None))
    smallest = cost_with(replace(options, optimise="Size"))
    used, least = fastest.sram_bytes or 0, smallest.sram_bytes or 0
    room = used if ram_bytes is None else ram_bytes - ((fastest.ram_bytes or used) - used)
    if options.memory_mode or options.arena_cache_size is not None:
        # The user has said how much there is.
        room = min(room, given.sram_limit)
    if room < 0:
        return
    tried: list[tuple[str | None, int]]
    if given.arena_area == "SRAM":
        sizes = _ladder(min(room, used), min(room, least))
        tried = [(None, size) for size in sizes if size < used]
    else:
        # The SRAM is only a cache, of any size, and either strategy can make the better use of it.
        tried = [(strategy, size) for size in _ladder(room, room // 2)[::2] for strategy in (None, "Size")]
    for strategy, size in tried:
        cost_with(replace(options, optimise=strategy, arena_cache_size=size))


def _ladder(top: int, bottom: int) -> list[int]:
    sizes = (top - (top - bottom) * step // _SIZES for step in range(_SIZES))
    return list(dict.fromkeys(size - size % _ALIGNMENT for size in sizes))
