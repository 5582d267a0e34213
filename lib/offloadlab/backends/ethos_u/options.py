"""Checking the options of a target, so that a mistake in one is not taken for a fault of the model."""

import configparser
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.backends.ethos_u.vela.compiler import Compilation
from offloadlab.base.errors import TargetError
from offloadlab.base.words import guess, listing
from offloadlab.formats.tflite.schema_values import OPERATOR_NAMES

_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_PORTS = ("Axi0", "Axi1")


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


# By how a key ends: what its value must be.
_VALUES: dict[tuple[str, ...], tuple[Callable[[str], bool], str]] = {
    ("core_clock", "_clock_scale"): (_is_positive, "a positive number"),
    ("axi0_port", "axi1_port"): (_MEMORIES.__contains__, listing(_MEMORIES, "or")),
    ("_mem_area",): (_PORTS.__contains__, listing(_PORTS, "or")),
    ("_burst_length",): (lambda text: text.isdecimal() and int(text) > 0, "a whole number above 0"),
    ("_latency", "_ports_used", "_max_reads", "_max_writes", "_size"): (str.isdecimal, "a whole number"),
}


def strategy(optimise: str | None) -> str | None:
    if optimise is not None and str(optimise).capitalize() not in ("Performance", "Size"):
        raise TargetError(f"The option optimise is Performance or Size, not {optimise!r}.")
    return optimise and optimise.capitalize()


def byte_count(size: int | str | None) -> int | None:
    if size is not None and not str(size).isdecimal():
        raise TargetError(f"The option arena_cache_size is a whole number of bytes, not {size!r}.")
    return None if size is None else int(size)


def operator_list(given: object) -> str | None:
    """The names as Vela takes them: with commas between them, and no spaces."""
    if given is None:
        return None
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    names = re.findall(r"[^,\s]+", text)
    known = [*OPERATOR_NAMES.values(), "ARGMAX"]
    for name in names:
        if name.upper() not in known:
            raise TargetError(
                f"The option ignore_ops takes TFLite's names for operators, such as MEAN,PAD, and {name!r} "
                f"is not one.{guess(name.upper(), known)}"
            )
    return ",".join(names) or None


def config_text(path: Path | None, system_config: str | None, memory_mode: str | None) -> str | None:
    """The text of the user's .ini file, once both names are known to be in it, or in Vela's own."""
    own = path is None or (path == Path("Arm/vela.ini") and not path.exists())
    if own and system_config is None and memory_mode is None:
        return None
    title = "Vela's vela.ini" if own else str(path)
    parser = _parser()
    try:
        text = vela_worker.default_config() if own or path is None else path.read_text(encoding="utf-8-sig")
        parser.read_string(text, title)
    except UnicodeDecodeError:
        raise TargetError(f"Cannot read {title} as a Vela configuration: save it as UTF-8.") from None
    except (OSError, ValueError, configparser.Error) as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise TargetError(f"Cannot read {title} as a Vela configuration: {reason.rstrip('.')}.") from None
    chosen = {
        "System_Config.": ("system_config", system_config),
        "Memory_Mode.": ("memory_mode", memory_mode),
    }
    for prefix, (option, name) in chosen.items():
        offered = [section.removeprefix(prefix) for section in parser if section.startswith(prefix)]
        if name not in offered and not (own and name is None):
            problem = "is needed with a config file" if name is None else f"cannot be {name!r}"
            raise TargetError(f"The option {option} {problem}: {title} has {listing(offered) or 'none'}.")
    if own:
        return None
    system, mode = (_settings(parser, f"{prefix}{name}", title) for prefix, (_, name) in chosen.items())
    _check_areas(system, mode, title)
    return text


def weights_in_sram(compilation: Compilation) -> bool:
    """Vela reports such weights as "on-chip flash", which a user's own system may really have."""
    options = compilation.options
    if options.config_text is None:
        return compilation.memory_bytes["on_chip_flash"] > 0
    parser = _parser()
    parser.read_string(options.config_text)
    system = _settings(parser, f"System_Config.{options.system_config}", "")
    mode = _settings(parser, f"Memory_Mode.{options.memory_mode}", "")
    return system[f"{mode.get('const_mem_area', _PORTS[0]).lower()}_port"] == "Sram"


def _parser() -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[method-assign, assignment]
    return parser


def _settings(parser: configparser.ConfigParser, section: str, title: str) -> dict[str, str]:
    """The section's keys, in lower case, with those that it inherits."""
    settings: dict[str, str] = {}
    visited = [section]
    while True:
        for key, value in parser[section].items():
            if key.lower() not in settings:
                _check_value(key.lower(), value, f"In {title}, {key} in [{section}]")
                settings[key.lower()] = value
        if (parent := parser[section].get("inherit")) is None:
            return settings
        if parent in visited or not parser.has_section(parent):
            problem = "leads in a circle" if parent in visited else "is no section of that file"
            raise TargetError(f"In {title}, inherit in [{section}] is {parent!r}, which {problem}.")
        visited.append(section := parent)


def _check_value(key: str, value: str, subject: str) -> None:
    for endings, (is_valid, wanted) in _VALUES.items():
        if key.endswith(endings) and not is_valid(value):
            hint = " A comment needs a line of its own." if re.search("[;#]", value) else ""
            raise TargetError(f"{subject} must be {wanted}, not {value!r}.{hint}")


def _check_areas(system: Mapping[str, str], mode: Mapping[str, str], title: str) -> None:
    for key in ("axi0_port", "axi1_port"):
        if key not in system:
            raise TargetError(f"In {title}, the chosen System_Config has no {key}.")
    ports = {key: mode.get(key, _PORTS[0]) for key in ("const_mem_area", "arena_mem_area", "cache_mem_area")}
    # Weights may lie in SRAM only where everything does.
    for_weights = _MEMORIES if len(set(ports.values())) == 1 else _MEMORIES[1:]
    for (key, port), allowed in zip(ports.items(), (for_weights, ("Sram", "Dram"), ("Sram",)), strict=True):
        if (memory := system[f"{port.lower()}_port"]) not in allowed:
            raise TargetError(
                f"In {title}, {key} is {port}, which leads to {memory}. "
                f"It must lead to {listing(allowed, 'or')}."
            )
        if not any(setting.startswith(f"{memory.lower()}_") for setting in system):
            raise TargetError(
                f"In {title}, the chosen System_Config uses {memory}, but has no key for it, such as "
                f"{memory}_clock_scale."
            )
