#include "runtime/BuildId.h"

#include <link.h>

#include <algorithm>
#include <span>

namespace unweave::runtime {
namespace {

using Segment = ElfW(Phdr);

std::span<const Segment> segmentsOf(const dl_phdr_info& object) { return {object.dlpi_phdr, object.dlpi_phnum}; }

std::string idOf(const dl_phdr_info& object) {
  for (const Segment& segment : segmentsOf(object)) {
    if (segment.p_type != PT_NOTE) continue;
    auto padded = [&](size_t size) { return size + -size % std::max<size_t>(segment.p_align, 4); };
    const auto* notes = reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);
    for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes + offset);
      size_t contents = offset + padded(sizeof note + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) return {notes + contents, note.n_descsz};
      offset = contents + padded(note.n_descsz);
    }
  }
  return "";
}

bool holdsThisCode(const dl_phdr_info& object) {
  uintptr_t address = reinterpret_cast<uintptr_t>(&buildId) - object.dlpi_addr;
  return std::ranges::any_of(segmentsOf(object), [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_memsz;
  });
}

struct Ids {
  std::string own, compilers;
};

int visit(dl_phdr_info* object, size_t /*size*/, void* found) {
  auto& ids = *static_cast<Ids*>(found);
  std::string_view name = object->dlpi_name;
  if (holdsThisCode(*object)) ids.own = idOf(*object);
  if (name.find("/libLLVM.so.22") != name.npos || name.find("/libclang-cpp.so.22") != name.npos)
    ids.compilers += idOf(*object);
  return 0;
}

}  // namespace

const std::string& buildId() {
  static const std::string id = [] {
    Ids ids;
    dl_iterate_phdr(visit, &ids);
    return ids.own.empty() ? "" : ids.own + ids.compilers;
  }();
  return id;
}

}  // namespace unweave::runtime
