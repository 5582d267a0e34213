"""The NPUs that there are targets for, and what differs between their families."""

ACCELERATORS = (*(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)), "ethos-u65-256", "ethos-u65-512")

# By family, the commonest choices in Vela's own vela.ini. None is its default, and comes first.
COMMON_SYSTEMS = {
    "ethos-u55": (None, "Ethos_U55_Deep_Embedded"),
    "ethos-u65": (None, "Ethos_U65_High_End"),
}
COMMON_MEMORY_MODES = {"ethos-u55": (None, "Sram_Only"), "ethos-u65": (None, "Shared_Sram")}
