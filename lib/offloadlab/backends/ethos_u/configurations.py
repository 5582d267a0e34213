"""The NPUs that there are targets for, and what differs between their families."""

_MACS = {"ethos-u55": (32, 64, 128, 256), "ethos-u65": (256, 512), "ethos-u85": (128, 256, 512, 1024, 2048)}
ACCELERATORS = tuple(f"{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes)

# By family, the commonest choices in Vela's own vela.ini. None is its default, and comes first.
COMMON_SYSTEMS = {
    "ethos-u55": (None, "Ethos_U55_Deep_Embedded"),
    "ethos-u65": (None, "Ethos_U65_High_End"),
    "ethos-u85": (None, "Ethos_U85_SYS_DRAM_High", "Ethos_U85_SYS_Flash_High"),
}
COMMON_MEMORY_MODES = {
    "ethos-u55": (None, "Sram_Only"),
    "ethos-u65": (None, "Shared_Sram"),
    "ethos-u85": (None, "Shared_Sram", "Sram_Only"),
}


def is_u85(accelerator: str) -> bool:
    return accelerator.startswith("ethos-u85")
