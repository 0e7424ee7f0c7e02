"""The types of numbers that a host's C++ has beside the usual ones. Each is told, so that a wrong one is refused."""

from tunefleet.devices.compile.cpp_types import SCALARS, TypeCodes

_EXTENSIONS = {
    # Before version 13, g++ for Arm has the macro and not the type.
    "_Float16": ("half", "defined __FLT16_MAX__ && (defined __clang__ || __GNUC__ >= 13 || defined __x86_64__)"),
    "__fp16": ("half", "defined __clang__ || defined __ARM_FP16_FORMAT_IEEE"),
    "__bf16": ("ushort", "defined __BFLT16_MAX__"),
    "__float128": ("__float128", "defined __SIZEOF_FLOAT128__ && defined __x86_64__"),
    "__int128": ("long2", "defined __SIZEOF_INT128__"),
    "unsigned __int128": ("ulong2", "defined __SIZEOF_INT128__"),
    **{f"__complex__ {part}": (f"complex {part}", "1") for part in ("float", "double", "long double")},
    **{
        f"{element} __attribute__((__vector_size__({lanes} * sizeof({element}))))": (f"{element}{lanes}", "1")
        for element in ("float", "double")
        for lanes in (2, 4, 8, 16)
    },
}
"""For each, our name, and the condition on which a compiler has it."""
_ALIASES = {spelling: f"tunefleet_extension{number}" for number, spelling in enumerate(_EXTENSIONS)}
_STANDARD = {**SCALARS, "long double": "long double", "wchar_t": "int", "char16_t": "ushort", "char32_t": "uint"}

CODES = TypeCodes(
    _STANDARD | {_ALIASES[spelling]: name for spelling, (name, _) in _EXTENSIONS.items()}, binds_references=True
)

_ALIAS = """
#if {condition}
__extension__ typedef {spelling} {alias};
#else
struct {alias};
#endif
"""
# <complex> is slow to compile, so std::complex and its like are known by their `imag`.
_HAS_IMAG = """
#pragma push_macro("imag")
#undef imag
template <class tunefleet_t, class = void> struct tunefleet_is_complex { enum { tunefleet_code = 0 }; };
template <class tunefleet_t> struct tunefleet_is_complex<tunefleet_t, decltype(void(((tunefleet_t *)0)->imag()))> {
    enum { tunefleet_code = 1 };
};
#pragma pop_macro("imag")
"""
_COMPLEX_CLASS = """
template <template <class> class tunefleet_c> struct tunefleet_type<tunefleet_c<{part}>> {{
    enum {{ tunefleet_number = tunefleet_type<{alias}>::tunefleet_code }};
    enum {{ tunefleet_code = +tunefleet_is_complex<tunefleet_c<{part}>>::tunefleet_code * +tunefleet_number }};
}};
"""


def declarations() -> str:
    """Return those of `CODES`, with all that they need."""
    lines = []
    for spelling, (_, condition) in _EXTENSIONS.items():
        lines.append(_ALIAS.format(condition=condition, spelling=spelling, alias=_ALIASES[spelling]))
    lines += [CODES.declarations, _HAS_IMAG]
    for part in ("float", "double", "long double"):
        lines.append(_COMPLEX_CLASS.format(part=part, alias=_ALIASES[f"__complex__ {part}"]))
    return "".join(lines)
