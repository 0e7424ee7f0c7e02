"""Reads the binaries that hipRTC makes."""

import hashlib
import io
import re
from collections.abc import Iterator
from typing import Any

import msgpack
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tunefleet.backends.gpu.runtime_compiler import Resources

_METADATA_NOTE = 32
_REGISTER_BYTES = 4
_COMPILERS_OWN = re.compile(r"__hip_cuid_|__amdgcn_name_expr_")
"""The variables that hipRTC adds: an id of the build, and one for each name expression, in an order that varies."""


def resources(image: bytes) -> dict[str, Resources]:
    """Return what each kernel needs, by its symbol. Registers and spills are those of the vector unit."""
    found = {}
    for kernel in _metadata(image).get("amdhsa.kernels", []):
        found[kernel[".name"]] = Resources(
            registers=kernel[".vgpr_count"],
            spill_bytes=kernel.get(".vgpr_spill_count", 0) * _REGISTER_BYTES,
            shared_bytes=kernel[".group_segment_fixed_size"],
            launch_bound=kernel[".max_flat_workgroup_size"],
        )
    return found


def _metadata(image: bytes) -> Any:
    for section in ELFFile(io.BytesIO(image)).iter_sections("SHT_NOTE"):
        for note in section.iter_notes():
            if note.n_name == "AMDGPU" and note.n_type == _METADATA_NOTE:
                return msgpack.unpackb(note.n_descdata)
    return {}


def code_digest(image: bytes) -> str:
    """Hash what a GPU gets, without all that changes from one build of the same code to the next."""
    elf = ELFFile(io.BytesIO(image))
    content = []
    for section in elf.iter_sections():
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            content.append((section.name, _content(elf, section)))
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


def _content(elf: Any, section: Any) -> object:
    match section["sh_type"]:
        case "SHT_NOTE" | "SHT_HASH" | "SHT_GNU_HASH" | "SHT_STRTAB" | "SHT_DYNAMIC":
            return None
        case "SHT_NOBITS":
            return section.data_size
        case "SHT_DYNSYM":
            symbols = [symbol for symbol in section.iter_symbols() if not _COMPILERS_OWN.search(symbol.name)]
            return sorted((symbol.name, symbol["st_value"], symbol["st_size"]) for symbol in symbols)
        case "SHT_RELA":
            return sorted(_relocations(section, elf.get_section(section["sh_link"])))
    return section.data()


def _relocations(section: Any, symbols: Any) -> Iterator[tuple[int, int, int, str]]:
    own = [symbol for symbol in symbols.iter_symbols() if _COMPILERS_OWN.search(symbol.name)]
    for relocation in section.iter_relocations():
        address = relocation["r_offset"]
        if not any(0 <= address - symbol["st_value"] < symbol["st_size"] for symbol in own):
            target = symbols.get_symbol(relocation["r_info_sym"]).name
            yield address, relocation["r_info_type"], relocation["r_addend"], target
