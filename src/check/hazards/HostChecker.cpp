#include "check/hazards/HostChecker.h"

#include <fmt/core.h>

#include <algorithm>

namespace unweave::check {

using enum ir::Opcode;

bool HostChecker::permits(const ir::Op& op, std::span<const runtime::Argument> operands) {
  switch (op.opcode()) {
    case Free: return free(op, spanOf(operands[0], 0));
    case Copy: return copy(op, spanOf(operands[0], operands[2].bits), spanOf(operands[1], operands[2].bits));
    case Fill: return write(op, spanOf(operands[0], operands[2].bits), true);
    case Load: return load(op, spanOf(operands[0], ir::byteSize(op.result()->type())));
    case Store:
      return write(op, spanOf(operands[0], ir::byteSize(op.operand(1)->type())), !undefined_.contains(op.operand(1)));
    default: return true;
  }
}

HostChecker::Span HostChecker::spanOf(const runtime::Argument& pointer, uint64_t size) {
  Array array{.buffer = pointer.buffer};
  array.lifetime = heap_.find(array.buffer.data ? array.buffer.data : reinterpret_cast<std::byte*>(pointer.bits));
  if (array.lifetime && !array.buffer.data) array.buffer = array.lifetime->buffer();
  return {pointer.bits, size, array};
}

Finding* HostChecker::add(Hazard kind, ir::Location where, ir::Location other, const Array& array, uint64_t address) {
  Finding* finding = findings_.add(kind, where, other);
  if (finding && array.buffer.data) finding->element = array.elementAt(address, 0);
  return finding;
}

bool HostChecker::isSound(const ir::Op& op, const Span& span, std::string_view verb) {
  const auto& [address, size, array] = span;
  bool isKnown = array.buffer.data != nullptr;
  bool isInside = isKnown ? array.holds(address, size, 0) : address >= kNullPage;
  if (size == 0 || (isInside && !array.isFreed())) return true;

  Fault fault = array.isFreed() ? Fault::Freed : Fault::OutOfBounds;
  ir::Location other = array.isFreed() ? *array.lifetime->freedAt : op.location;
  if (Finding* finding = add(hazardOf(fault), op.location, other, array, address))
    finding->diagnostic = describe(fault, {op, 0, address, size, isKnown ? &array : nullptr}, "the host", verb);
  return false;
}

bool HostChecker::free(const ir::Op& op, const Span& freed) {
  const Array& array = freed.array;
  bool isAllocation = array.lifetime && array.lifetime->allocatedAt;
  if (freed.address == 0) return true;
  if (array.isFreed()) {
    if (Finding* finding = add(Hazard::DoubleFree, op.location, *array.lifetime->freedAt, array, freed.address)) {
      finding->diagnostic.message = fmt::format("'{}' is freed a second time", array.name());
      explainFreed(finding->diagnostic, *array.lifetime);
    }
    return false;
  }
  if (isAllocation && freed.address == array.start(0)) {
    Heap::free(*array.lifetime, op.location);
    return true;
  }
  if (Finding* finding = add(Hazard::InvalidFree, op.location, op.location, array, freed.address)) {
    finding->diagnostic.message =
        isAllocation ? fmt::format("the address of {} is freed, which is not where the allocation starts",
                                   array.describeElement(freed.address, 0))
                     : fmt::format("'{}' is freed, but this function did not allocate it", array.name());
    finding->diagnostic.help = "free just the pointer that cudaMalloc gave";
  }
  return false;
}

bool HostChecker::copy(const ir::Op& op, const Span& to, const Span& from) {
  // What a skipped copy would have written counts as written, so that one fault is one finding.
  bool isSourceSound = isSound(op, from, "reads");
  const Lifetime* source = from.array.lifetime;
  bool isDefined = !isSourceSound || !source || from.size == 0 || !source->firstUnwritten(from.address, from.size);
  if (isDefined || !to.array.lifetime) return write(op, to, true) && isSourceSound;
  if (!isSound(op, to, "writes")) return false;
  to.array.lifetime->copyWritten(to.address, *source, from.address, to.size);
  to.array.lifetime->spoiledAt = op.location;
  return true;
}

bool HostChecker::write(const ir::Op& op, const Span& to, bool isDefined) {
  bool isPermitted = isSound(op, to, "writes");
  if (!to.array.lifetime || to.array.isFreed() || !to.array.holds(to.address, 0, 0)) return isPermitted;
  uint64_t room = to.array.start(0) + to.array.buffer.bytes - to.address;
  to.array.lifetime->setWritten(to.address, std::min(to.size, room), isDefined);
  if (!isDefined) to.array.lifetime->spoiledAt = op.location;
  return isPermitted;
}

bool HostChecker::load(const ir::Op& op, const Span& from) {
  const ir::Value* value = op.result();
  undefined_.erase(value);
  if (!isSound(op, from, "reads")) return false;
  if (!from.array.lifetime || !from.array.lifetime->firstUnwritten(from.address, from.size)) return true;

  auto storesIt = [&](const ir::Op* user) { return user->is(Store) && user->operand(0) != value; };
  if (std::ranges::all_of(value->users(), storesIt)) {
    undefined_.insert(value);
  } else if (Finding* finding = add(Hazard::UninitializedRead, op.location, op.location, from.array, from.address)) {
    finding->diagnostic.message =
        fmt::format("the host reads {}, which nothing has written", from.array.describeElement(from.address, 0));
    explainUnwritten(finding->diagnostic, *from.array.lifetime);
  }
  return true;
}

void HostChecker::checkResults() {
  for (const auto& [start, memory] : heap_.all()) {
    if (memory.allocatedAt || !memory.spoiledAt) continue;
    Array array{.buffer = memory.buffer()};
    std::optional<uint64_t> address = memory.firstUnwritten(array.start(0), array.buffer.bytes);
    ir::Location copy = *memory.spoiledAt;
    Finding* finding = address ? add(Hazard::UninitializedRead, copy, copy, array, *address) : nullptr;
    if (!finding) continue;
    finding->diagnostic.message =
        fmt::format("the result {} is copied from memory that nothing has written", array.describeElement(*address, 0));
    explainUnwritten(finding->diagnostic, Lifetime({}, true));
  }
}

}  // namespace unweave::check
