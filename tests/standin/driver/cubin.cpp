#include "driver/cubin.h"

#include <cstdint>
#include <cstring>

namespace standin {
namespace {

constexpr int LAST_ABI_WITH_ARCHITECTURE_IN_LOW_BYTE = 7;

// `.nv.info` is a row of these. NVIDIA does not document it.
struct InfoRecord {
    uint8_t form;
    uint8_t attribute;
    uint16_t size;
};
constexpr int FORM_WITH_DATA = 4;  // The record is followed by `size` bytes.
constexpr int REGISTER_COUNT = 0x2F;

struct RegisterCount {
    uint32_t symbol;
    uint32_t registers;
};

}  // namespace

bool Cubin::is_elf() const { return std::strncmp(bytes_, ELFMAG, SELFMAG) == 0; }

int Cubin::architecture() const {
    bool is_old = header().e_ident[EI_ABIVERSION] <= LAST_ABI_WITH_ARCHITECTURE_IN_LOW_BYTE;
    return uint8_t(is_old ? header().e_flags : header().e_flags >> 8);
}

std::string_view Cubin::ptx() const { return section(".nv_debug_ptx_txt"); }

// The number that the real assembler gave the kernel.
int Cubin::registers_of(std::string_view kernel) const {
    const auto *symbols = reinterpret_cast<const Elf64_Sym *>(section(".symtab").data());
    const char *names = section(".strtab").data();
    std::string_view info = section(".nv.info");
    while (!info.empty()) {
        const auto *record = reinterpret_cast<const InfoRecord *>(info.data());
        info.remove_prefix(sizeof *record);
        if (record->attribute == REGISTER_COUNT) {
            const auto *count = reinterpret_cast<const RegisterCount *>(info.data());
            if (names + symbols[count->symbol].st_name == kernel) return count->registers;
        }
        if (record->form == FORM_WITH_DATA) info.remove_prefix(record->size);
    }
    return 0;
}

std::string_view Cubin::section(std::string_view name) const {
    const auto *sections = reinterpret_cast<const Elf64_Shdr *>(bytes_ + header().e_shoff);
    const char *names = bytes_ + sections[header().e_shstrndx].sh_offset;
    for (int index = 0; index < header().e_shnum; index++) {
        const Elf64_Shdr &each = sections[index];
        if (names + each.sh_name == name) return {bytes_ + each.sh_offset, each.sh_size};
    }
    return {};
}

}  // namespace standin
