// Gives a CUBIN the note in which AMD's code objects say what each kernel needs.
#pragma once
#include <elf.h>

#include <cstdint>
#include <string>
#include <vector>

struct KernelFacts {
    std::string symbol;
    unsigned registers = 0;
    unsigned spill_bytes = 0;
    unsigned shared_bytes = 0;
    unsigned launch_bound = 1024;
};

// In MessagePack's widest forms, every value starts with a tag and a big-endian number: itself, or its length.
enum class Tag : unsigned char { NUMBER = 0xce, TEXT = 0xdb, LIST = 0xdd, MAP = 0xdf };

inline std::string packed(Tag tag, uint32_t number) {
    return {char(tag), char(number >> 24), char(number >> 16), char(number >> 8), char(number)};
}

inline std::string packed(const std::string &text) { return packed(Tag::TEXT, text.size()) + text; }

inline std::string packed(const std::vector<KernelFacts> &kernels) {
    std::string bytes = packed(Tag::MAP, 1) + packed("amdhsa.kernels") + packed(Tag::LIST, kernels.size());
    for (const KernelFacts &kernel : kernels) {
        bytes += packed(Tag::MAP, 5);
        bytes += packed(".name") + packed(kernel.symbol);
        bytes += packed(".vgpr_count") + packed(Tag::NUMBER, kernel.registers);
        bytes += packed(".vgpr_spill_count") + packed(Tag::NUMBER, kernel.spill_bytes / 4);
        bytes += packed(".group_segment_fixed_size") + packed(Tag::NUMBER, kernel.shared_bytes);
        bytes += packed(".max_flat_workgroup_size") + packed(Tag::NUMBER, kernel.launch_bound);
    }
    return bytes;
}

template <class T> std::string bytes_of(const T &value) { return {(const char *)&value, sizeof value}; }

inline std::string padded(std::string bytes, size_t unit) {
    bytes.resize((bytes.size() + unit - 1) / unit * unit);
    return bytes;
}

// The note goes to the end of the file, and after it a new table of sections that also lists it.
inline std::string with_metadata(std::string image, const std::vector<KernelFacts> &kernels) {
    constexpr char OWNER[] = "AMDGPU";
    constexpr Elf64_Word METADATA = 32;
    std::string content = packed(kernels);
    Elf64_Nhdr note_head = {sizeof OWNER, Elf64_Word(content.size()), METADATA};
    std::string note = bytes_of(note_head) + padded(bytes_of(OWNER), 4) + padded(content, 4);

    Elf64_Ehdr head = *(const Elf64_Ehdr *)image.data();
    std::string sections = image.substr(head.e_shoff, head.e_shnum * sizeof(Elf64_Shdr));
    image = padded(image, 8);
    Elf64_Shdr section = {};
    section.sh_type = SHT_NOTE;
    section.sh_offset = image.size();
    section.sh_size = note.size();
    section.sh_addralign = 4;
    image = padded(image + note, 8);

    head.e_shoff = image.size();
    head.e_shnum += 1;
    image.replace(0, sizeof head, bytes_of(head));
    return image + sections + bytes_of(section);
}
