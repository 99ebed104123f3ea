// An array that one phase writes and a later one reads is copied out to global memory and in again, so that it stays
// fast within a phase. A copy keeps derivatives only if it has the type of what it copies, and does not keep addresses.
// So an array that is accessed with several types, or whose address gets away, moves to global memory for good.
#include "transform/grid/CarriedArrays.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "analysis/memory/PointsTo.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Clone.h"
#include "ir/Idioms.h"

namespace unweave::transform::grid {
namespace {

using namespace ir;

struct Visit {
  Op* phase;
  bool reads = false, writes = false;
  bool copiesIn = false, copiesOut = false;
};

struct Usage {
  Op* array;
  std::vector<Visit> visits;
  std::set<Type> types;
  bool escapes = false;
};

void noteAccess(Usage& usage, const Op& op, const analysis::PointsTo& pointsTo) {
  auto reaches = [&](const Value* pointer) { return pointsTo.of(pointer).contains(usage.array->result()); };
  Visit& visit = usage.visits.back();
  usage.escapes |= (op.is(Opcode::PtrToInt) && reaches(op.operand(0))) || (op.stores() && reaches(op.operand(1)));
  for (const MemoryEffect& effect : memoryEffectsOf(op)) {
    if (!reaches(effect.pointer)) continue;
    visit.reads |= effect.reads;
    visit.writes |= effect.writes;
    if (op.isAccess()) usage.types.insert(accessedType(op));
  }
}

Usage usageOf(Op& array, const analysis::PointsTo& pointsTo, const analysis::ProgramOrder& order) {
  Usage usage{&array};
  for (Op* phase : collect(array.parent(), Opcode::Launch)) {
    usage.visits.push_back({phase});
    walk(phase->region(), [&](const Op& op) { noteAccess(usage, op, pointsTo); });
  }
  for (Visit& writer : usage.visits)
    for (const Visit& reader : usage.visits)
      writer.copiesOut |= writer.writes && reader.reads && order.mayFollow(*reader.phase, *writer.phase);
  for (Visit& visit : usage.visits)
    for (const Visit& writer : usage.visits)
      visit.copiesIn |=
          (visit.reads || visit.copiesOut) && writer.copiesOut && order.mayFollow(*visit.phase, *writer.phase);
  return usage;
}

void replaceIn(const Op& phase, const Op& array, Value* replacement) {
  replacement->name = array.result()->name;
  walk(phase.region(), [&](Op& op) {
    for (size_t i = 0; i < op.operands().size(); ++i)
      if (op.operand(i) == array.result()) op.setOperand(i, replacement);
  });
}

/// Memory for `count` elements in each thread or block that has the array.
Value* allocateFor(const Op& array, Value* count, int64_t stride, const Scratch& scratch) {
  Value* owners = array.is(Opcode::Shared) ? scratch.blocks() : scratch.threads();
  const std::string& name = array.result()->name;
  return scratch.allocate(name.empty() ? "carried" : name + "_carried",
                          scratch.host().emit(Opcode::Mul, {owners, count}), stride);
}

Value* ownerOf(const Op& array, const Builder& at) {
  return array.is(Opcode::Shared) ? at.linearIndex(Opcode::BlockIdx) : rankInGrid(at);
}

void moveToGlobalMemory(const Usage& usage, const Scratch& scratch) {
  const Op& array = *usage.array;
  int64_t stride = std::max<int64_t>(array.attributes.stride, 1);
  int64_t unit = std::lcm(stride, std::max<int64_t>(array.attributes.align, 1));
  Builder host = scratch.host();
  Expr bytes(host, array.operand(0));
  Expr count = (bytes + bytes.like(unit - 1)) / bytes.like(unit) * bytes.like(static_cast<int64_t>(unit / stride));
  Value* memory = allocateFor(array, count, stride, scratch);
  for (const Visit& visit : usage.visits) {
    Builder at = Builder::atStart(visit.phase->region()).at(array.location);
    replaceIn(*visit.phase, array, at.ptrAdd(memory, at.emit(Opcode::Mul, {ownerOf(array, at), count}), stride));
  }
}

/// Copies between an array and its place in global memory, where neighbouring threads touch neighbouring elements.
class Copier {
 public:
  Copier(const Op& array, Type type, const Scratch& scratch)
      : array_(array),
        type_(type),
        threads_(scratch.threads()),
        count_(
            scratch.host().emit(Opcode::SDiv, {array.operand(0), scratch.host().integer(Type::I64, byteSize(type))})),
        memory_(allocateFor(array, count_, byteSize(type), scratch)) {}

  void copy(const Builder& at, Value* array, bool isInward) const {
    bool isShared = array_.is(Opcode::Shared);
    auto wide = [&](Value* value) { return at.resize(value, Type::I64, false); };
    Value* first = isShared ? wide(at.linearIndex(Opcode::ThreadIdx)) : at.zero(Type::I64);
    Value* step = isShared ? wide(at.threadsPerBlock()) : at.integer(Type::I64, 1);
    Value* owner = ownerOf(array_, at);
    if (isShared && !isInward) at.create(Opcode::Barrier, {});
    at.forRange(first, count_, step, [&](const Builder& inside, Value* element) {
      Expr index = isShared ? Expr(inside, owner) * Expr(inside, count_) + Expr(inside, element)
                            : Expr(inside, element) * Expr(inside, threads_) + Expr(inside, owner);
      Value* near = inside.ptrAdd(array, element, byteSize(type_));
      Value* far = inside.ptrAdd(memory_, index, byteSize(type_));
      storeAny(inside, isInward ? near : far, inside.load(type_, isInward ? far : near));
    });
    if (isShared && isInward) at.create(Opcode::Barrier, {});
  }

 private:
  const Op& array_;
  Type type_;
  Value* threads_;
  Value* count_;
  Value* memory_;
};

void carry(const Usage& usage, const Scratch& scratch) {
  const Op& array = *usage.array;
  bool isCarried = std::ranges::any_of(usage.visits, &Visit::copiesOut);
  if (usage.escapes || (isCarried && usage.types.size() > 1)) return moveToGlobalMemory(usage, scratch);
  std::optional<Copier> copier;
  if (isCarried) copier.emplace(array, *usage.types.begin(), scratch);
  for (const Visit& visit : usage.visits) {
    const Region& phase = visit.phase->region();
    Op& own = Cloner(array.function()).clone(array, Builder::atStart(phase));
    replaceIn(*visit.phase, array, own.result());
    if (copier && visit.copiesIn) copier->copy(Builder::after(own), own.result(), true);
    if (copier && visit.copiesOut) copier->copy(Builder::atEnd(phase).at(array.location), own.result(), false);
    if (own.result()->isUnused()) own.erase();
  }
}

}  // namespace

void carryArrays(Op& launch, const Scratch& scratch) {
  analysis::PointsTo pointsTo(launch.function());
  analysis::ProgramOrder order(launch.region());
  std::vector<Usage> usages;
  for (Op* op : launch.region().ops())
    if (op->has(trait::Allocates)) usages.push_back(usageOf(*op, pointsTo, order));
  for (const Usage& usage : usages) {
    carry(usage, scratch);
    usage.array->erase();
  }
}

}  // namespace unweave::transform::grid
