"""AMD's run-time compiler."""

import ctypes
import os
import re
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from tunefleet.backends.gpu import code_object, rocm
from tunefleet.backends.gpu.runtime_compiler import Binary, RuntimeCompiler
from tunefleet.core.errors import TuneError

_STANDARD_HEADERS = Path(__file__).with_name("headers")
"""The machine's own clash with what hipRTC has built in."""
_BUILT_IN_HEADERS = ("hip/hip_runtime.h", "hip/hip_fp16.h")
"""hipRTC has their content, and not their files. So it gets empty ones."""
_NAMES_FOLLOW = '\n#line 1 "<names>"\n'
"""hipRTC adds a line for each name expression to the end of the source."""
_ARCH_FLAGS = ("--offload-arch=", "--gpu-architecture=")


class Hiprtc(RuntimeCompiler):
    def __init__(self) -> None:
        # Later ROCms would keep a second copy of every build in the home folder.
        os.environ.setdefault("AMD_COMGR_CACHE", "0")
        self._library = rocm.load_library("libhiprtc")
        self._library.hiprtcGetErrorString.restype = c_char_p
        file = rocm.loaded_file("libhiprtc")
        # `hiprtcVersion` says 9.0 whatever the release, so the file's name must tell.
        self.version = f"hipRTC {file.name.removeprefix('libhiprtc.so').lstrip('.')}".strip()
        self.header_folders = [str(_STANDARD_HEADERS)]
        rocm_headers = file.parent.parent / "include"
        if (rocm_headers / "hip").is_dir():
            self.header_folders.append(str(rocm_headers))

    def compile(self, text: str, arch: str, names: Sequence[str], options: Sequence[str]) -> Binary:
        flags = self._flags(arch, options)
        for flag in flags:
            if flag.startswith(_ARCH_FLAGS) and not _is_known(wanted := flag.partition("=")[2]):
                return Binary(b"", f"error: {self.version} does not know the architecture {wanted}")
        program = self._new_program(text + _NAMES_FOLLOW)
        try:
            for name in names:
                self._call("hiprtcAddNameExpression", program, name.encode())
            status = self._library.hiprtcCompileProgram(program, len(flags), _strings(flags))
            log = _readable(self._fetch(program, "hiprtcGetProgramLogSize", "hiprtcGetProgramLog"))
            if status:
                return Binary(b"", log or self._name_of(status))
            image = self._fetch(program, "hiprtcGetCodeSize", "hiprtcGetCode")
            if not image.startswith(b"\x7fELF"):
                return Binary(b"", "error: with these flags hipRTC makes no machine code")
            symbols = {name: self._symbol(program, name) for name in names}
            return Binary(image, log, symbols, code_object.resources(image), code_object.code_digest(image))
        finally:
            self._library.hiprtcDestroyProgram(byref(program))

    def _flags(self, arch: str, options: Sequence[str]) -> list[str]:
        # ROCm 7 has C++17 and the `_sync` functions by default, and ROCm 6 does not. A workload's flags override ours.
        flags = ["-std=c++17", "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1", *options]
        if not any(flag.startswith(_ARCH_FLAGS) for flag in flags):
            flags.append(f"--offload-arch={arch}")
        flags.append("-fuse-cuid=none")  # An id of another length could move the code, and so hide a twin.
        return flags + [f"-I{folder}" for folder in self.header_folders]

    def _new_program(self, text: str) -> c_void_p:
        program = c_void_p()
        count = len(_BUILT_IN_HEADERS)
        contents = _strings(["\n"] * count)
        names = _strings(_BUILT_IN_HEADERS)
        self._call("hiprtcCreateProgram", byref(program), text.encode(), b"kernel.hip", count, contents, names)
        return program

    def _symbol(self, program: c_void_p, name: str) -> str:
        symbol = c_char_p()
        self._call("hiprtcGetLoweredName", program, name.encode(), byref(symbol))
        return (symbol.value or b"").decode()

    def _fetch(self, program: c_void_p, get_size: str, get: str) -> bytes:
        size = c_size_t()
        self._call(get_size, program, byref(size))
        content = ctypes.create_string_buffer(size.value)
        if size.value:
            self._call(get, program, content)
        return content.raw

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise TuneError(f"hipRTC has failed: {function} gave {self._name_of(status)}")

    def _name_of(self, status: int) -> str:
        return str(self._library.hiprtcGetErrorString(status).decode())


def _strings(texts: Sequence[str]) -> Any:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


def _readable(log: bytes) -> str:
    """Leave out the temporary folder, which has another name in each build."""
    text = log.rstrip(b"\0").decode(errors="replace")
    return re.sub(r"/\S*/comgr-[\w-]+/(input|include)/", "", text).strip()


def _is_known(arch: str) -> bool:
    """hipRTC crashes on an architecture that it does not know, so the library behind it is asked, if it is found."""
    try:
        comgr = rocm.load_library("libamd_comgr", versions=(3, 2))
    except rocm.MissingLibraryError:
        return True
    facts = c_void_p()
    if comgr.amd_comgr_get_isa_metadata(f"amdgcn-amd-amdhsa--{arch}".encode(), byref(facts)):
        return False
    comgr.amd_comgr_destroy_metadata(facts)
    return True
