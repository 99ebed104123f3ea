#include "analysis/launch/Overruns.h"

#include <fmt/core.h>

#include "analysis/launch/Search.h"
#include "analysis/memory/PointsTo.h"

namespace unweave::analysis {

using namespace ir;

namespace {

/// The offsets at which an access lies inside an object.
Interval roomIn(const Extent& extent, const Op& access) {
  Wide end = Wide{extent.buffer.bytes} - extent.start - byteSize(accessedType(access));
  if (extent.start < -INT64_MAX / 2 || extent.start > INT64_MAX / 2) return {};
  return {-extent.start, static_cast<int64_t>(std::min<Wide>(end, INT64_MAX))};
}

Verdict judge(const Evaluator& evaluator, unsigned number, const Sighting& seen) {
  const IndexSlice::Access& access = evaluator.slice().accesses[number];
  auto holdsIt = [&](const Value* object) {
    return roomIn(evaluator.extentOf(object), *access.op).contains(seen.offset);
  };
  if (!access.objects.empty() && std::ranges::all_of(access.objects, holdsIt)) return Verdict::Cleared;
  bool isOutside =
      access.objects.size() == 1 && (roomIn(evaluator.extentOf(access.objects[0]), *access.op) & seen.offset).isEmpty();
  return isOutside && seen.isCertain ? Verdict::Found : Verdict::Open;
}

std::string nameOf(const Value* object, const runtime::Buffer& buffer) {
  if (!buffer.name.empty()) return std::string(buffer.name);
  if (object && !object->name.empty()) return object->name;
  return !object || isGlobal(object) ? "a buffer" : isShared(object) ? "shared memory" : "a local array";
}

}  // namespace

Overruns findOverruns(Evaluator& evaluator, std::vector<bool> suspect) {
  const std::vector<IndexSlice::Access>& accesses = evaluator.slice().accesses;
  suspect.resize(accesses.size());
  std::vector<unsigned> open;
  for (unsigned i = 0; i < accesses.size(); ++i) {
    const Sighting& seen = evaluator.ofWhole()[i];
    if (suspect[i] || seen.offset.isEmpty() || judge(evaluator, i, seen) == Verdict::Cleared) continue;
    if (accesses[i].dependsOnData || accesses[i].objects.empty()) {
      suspect[i] = true;
    } else {
      open.push_back(i);
    }
  }
  auto [witness, undecided] = search(evaluator, evaluator.whole(), open, std::bind_front(judge, std::cref(evaluator)));
  for (unsigned access : undecided) suspect[access] = true;
  if (!witness) return {std::move(suspect)};
  const IndexSlice::Access& access = accesses[witness->access];
  const Extent& extent = evaluator.extentOf(access.objects[0]);
  int64_t offset = static_cast<int64_t>(Bits(extent.start) + Bits(witness->offset));
  return {std::vector(accesses.size(), true),
          describe({*access.op, witness->who(), access.objects[0], extent.buffer, offset})};
}

std::string_view verbOf(const Op& access) {
  using enum Opcode;
  return access.is(Load) ? "reads" : access.is(Store) ? "writes" : access.is(AtomicAdd) ? "adds to" : "updates";
}

std::string describeElement(const Value* object, const runtime::Buffer& buffer, int64_t offset) {
  auto size = static_cast<int64_t>(std::max<size_t>(buffer.elementSize, 1));
  return fmt::format("'{}[{}]'", nameOf(object, buffer), offset / size - (offset % size < 0));
}

Diagnostic describeWildAccess(const Op& access, const std::string& who, uint64_t address) {
  return {access.location, fmt::format("{} {} address {:#x}, which is in no array", who, verbOf(access), address),
          "check how the pointer is computed"};
}

Diagnostic describe(const Overrun& overrun) {
  const auto& [op, who, object, buffer, offset] = overrun;
  size_t count = buffer.bytes / std::max<size_t>(buffer.elementSize, 1);
  bool startsInside = static_cast<size_t>(offset) < buffer.bytes, isInShared = object && isShared(object);
  std::string size = fmt::format("{} element{}", count, count == 1 ? "" : "s");
  if (isInShared || startsInside) size += fmt::format(" ({} bytes)", buffer.bytes);
  std::string part = startsInside ? fmt::format("{} bytes at ", byteSize(accessedType(op))) : "";
  return {op.location,
          fmt::format("{} {} {}{}, but '{}' has {}", who, verbOf(op), part, describeElement(object, buffer, offset),
                      nameOf(object, buffer), size),
          fmt::format("guard the index, or make the array larger{}",
                      isInShared ? "; a launch gives its size in bytes" : "")};
}

}  // namespace unweave::analysis
