// What the stand-in reads from a CUBIN, which is an ELF file.
#pragma once
#include <elf.h>

#include <string_view>

namespace standin {

class Cubin {
  public:
    explicit Cubin(const void *image) : bytes_(static_cast<const char *>(image)) {}

    bool is_elf() const;
    int architecture() const;
    std::string_view ptx() const;  // Empty unless it was built with -lineinfo.
    int registers_of(std::string_view kernel) const;

  private:
    const char *bytes_;

    const Elf64_Ehdr &header() const { return *reinterpret_cast<const Elf64_Ehdr *>(bytes_); }
    std::string_view section(std::string_view name) const;
};

}  // namespace standin
