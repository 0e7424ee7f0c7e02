"""Compares GPU binaries by their code."""

import hashlib
import io

from elftools.elf.elffile import ELFFile

_NOT_CODE = (".note", ".comment", ".debug", ".nv_debug", ".rela.debug", ".rela.nv_debug", ".rel.debug", ".rel.nv_debug")


def code_digest(image: bytes) -> str:
    """Hash all but the notes, which hold the compiler's options, and what only a debugger reads."""
    hashed = hashlib.sha256()
    for section in ELFFile(io.BytesIO(image)).iter_sections():
        if not section.name.startswith(_NOT_CODE):
            hashed.update(f"{section.name} {section.data_size} ".encode())
            hashed.update(section.data())
    return hashed.hexdigest()[:24]
