"""Reads the name of a device class: `model | driver | count of cores or units | digest`."""

import re
from collections.abc import Mapping
from functools import lru_cache


def plain_driver(driver: str) -> str:
    """Return a compiler's description without what it was called: gcc starts with that, and a launcher adds it."""
    described, dash, options = driver.partition(" -")
    described = re.sub(r"^\S+ (?=\(.*\) \d)", "cc ", described)
    described = re.sub(r"(?<=[\d)]) \S*(cc|clang)[\w.-]*$", "", described)
    return described + dash + options


@lru_cache(256)
def plain_class(device_class: str) -> str:
    """Return the one spelling of a class. Stores hold others, with the name under which the compiler was run."""
    parts = device_class.rsplit(" | ", 3)
    if len(parts) != 4:  # That of imported trials has no driver.
        return device_class
    model, driver, count, digest = parts
    return " | ".join([model, plain_driver(driver), count, digest])


def driver_of(device_class: str) -> str:
    parts = device_class.rsplit(" | ", 3)
    if len(parts) != 4:
        return ""
    return parts[1]


def compiler_of(device_class: str) -> str:
    """PoCL, CUDA and HIP name their compiler after themselves. Any other driver is its own compiler, as C's is."""
    return re.sub(r"^(PoCL|NVIDIA|HIP) [^,]*, ", "", driver_of(device_class))


def cores_of(device_class: str) -> int:
    found = re.search(r" \| (\d+) cores? \| \w+$", device_class)
    return int(found[1]) if found else 1


def family_of(device_class: str) -> str:
    """The same for classes that differ only in their cores. What is wrong on some cores is wrong on any number."""
    return plain_class(device_class).rsplit(" | ", 2)[0]


def matching_classes(kinds: Mapping[str, str], wish: str) -> set[str]:
    """`kinds` has each device class's kind. A whole name counts before a part of one, and A100 is no part of A1000."""
    wish = plain_class(wish.strip()).lower()
    whole_matches = set()
    for device_class, kind in kinds.items():
        device_name = device_class.partition(" | ")[0]
        if wish in ("all", kind, device_class.lower(), device_name.lower()):
            whole_matches.add(device_class)
    if whole_matches:
        return whole_matches
    not_within_a_number = r"(?!(?<=\d)\d)"
    part = re.compile(re.escape(wish) + not_within_a_number)
    return {device_class for device_class in kinds if part.search(device_class.lower())}
