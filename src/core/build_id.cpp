#include "core/build_id.h"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "core/arithmetic.h"

// The linker defines this symbol as the ELF header of the program or library that it makes.
extern "C" const ElfW(Ehdr) kOwnElfHeader asm("__ehdr_start") __attribute__((visibility("hidden")));

namespace moesaic {

std::string build_id() {
  const auto* start = reinterpret_cast<const unsigned char*>(&kOwnElfHeader);
  asm("" : "+r"(start));  // This stops the compiler from assuming that reads stay within the header.
  const auto* segments = reinterpret_cast<const ElfW(Phdr)*>(start + kOwnElfHeader.e_phoff);
  const std::span all(segments, kOwnElfHeader.e_phnum);
  const std::size_t origin = std::ranges::find(all, ElfW(Word){PT_LOAD}, &ElfW(Phdr)::p_type)->p_vaddr;
  for (const ElfW(Phdr) & segment : all) {
    if (segment.p_type != PT_NOTE) continue;
    for (std::size_t at = segment.p_vaddr - origin, end = at + segment.p_memsz; at < end;) {
      const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(start + at);
      at = round_up<std::size_t>(at + sizeof note + note.n_namesz, segment.p_align);
      if (note.n_type == NT_GNU_BUILD_ID)
        return fmt::format("{:02x}", fmt::join(std::span(start + at, note.n_descsz), ""));
      at = round_up<std::size_t>(at + note.n_descsz, segment.p_align);
    }
  }
  return "";
}

}  // namespace moesaic
