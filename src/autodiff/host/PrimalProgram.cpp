#include "autodiff/host/PrimalProgram.h"

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// A copy in which no allocation has contents of its own.
std::unique_ptr<Function> plainCopy(const Function& entry) {
  analysis::PointsTo pointsTo(entry);
  for (const Op* op : hostOps(entry)) {
    if (!op->is(Opcode::Load) || pointsTo.of(op->result()).targets.empty()) continue;
    refuse(op->location, "cannot differentiate through this pointer, which the host keeps in memory",
           "keep it in a variable or a small array, or keep an offset instead");
  }
  std::unique_ptr<Function> copy = clone(entry);
  for (Op* allocation : collect(copy->body(), Opcode::Alloc)) {
    if (!allocation->hasFlag(flag::Zeroed)) continue;
    allocation->attributes.flags ^= flag::Zeroed;
    Builder at = Builder::after(*allocation);
    at.create(Opcode::Fill, {allocation->result(), at.zero(Type::I8), allocation->operand(0)});
  }
  return copy;
}

std::set<const Op*> findUnrepeatableWrites(const Function& function) {
  analysis::PointsTo pointsTo(function);
  Nondeterminism nondeterminism(function, pointsTo);
  std::vector<Op*> writes =
      collect(function.body(), [&](const Op& op) { return nondeterminism.hasUnrepeatableEffect(op); });
  return {writes.begin(), writes.end()};
}

/// Of an operation of the host, with those of its kernel. A rerun prints nothing.
std::vector<std::pair<const Op*, MemoryEffect>> effectsOf(const Op& op) {
  std::vector<std::pair<const Op*, MemoryEffect>> effects;
  auto add = [&](const Op& access) {
    for (const MemoryEffect& effect : memoryEffectsOf(access))
      if (!access.is(Opcode::Print)) effects.emplace_back(&access, effect);
  };
  op.is(Opcode::Launch) ? walk(op.region(), add) : add(op);
  return effects;
}

/// Whether two actions stand for one of the source's.
bool areVersions(const Op& a, const Op& b) {
  const Op* choice = a.parentOp();
  return choice && choice->hasFlag(flag::Versions) && choice == b.parentOp() && &a.parent() != &b.parent();
}

}  // namespace

std::vector<Op*> hostOps(const Function& function) {
  return collect(function.body(), [](const Op& op) { return !analysis::launchAround(op); });
}

PrimalProgram::PrimalProgram(const Function& entry, const Request& request, bool hasLog)
    : request(request),
      function(plainCopy(entry)),
      unrepeatableWrites(findUnrepeatableWrites(*function)),
      recalled(hasLog ? recallResults(*function) : RecalledLoads{}),
      pointsTo(*function),
      activity(*function, {.inputs = request.inputs}, pointsTo, Nondeterminism(*function, pointsTo)),
      offsets(*function, pointsTo) {
  for (const Op* op : hostOps(*function)) written |= writtenBy(*op);
  findShadowed();
  findCotangentsInPlace();
  findZeroedLate();
}

Objects PrimalProgram::readBy(const Op& op) const {
  Objects read;
  for (const auto& [access, effect] : effectsOf(op))
    if (effect.reads && !access->isAtomic()) read |= offsets.reachedBy(effect.pointer);
  return read;
}

Objects PrimalProgram::writtenBy(const Op& op) const {
  Objects objects;
  for (const auto& [access, effect] : effectsOf(op))
    if (effect.writes) objects |= offsets.reachedBy(effect.pointer);
  return objects;
}

Layout PrimalProgram::activeLayout(const Objects& objects) const {
  Values values;
  for (unsigned object : objects) values.push_back(offsets.pointsTo()[object]);
  return activity.activeLayout(values);
}

void PrimalProgram::findShadowed() {
  std::vector<Objects> together;
  Objects touched;
  for (const Op* op : hostOps(*function)) {
    touched |= readBy(*op) | writtenBy(*op);
    for (const Value* pointer : op->is(Opcode::Launch) ? freeValues(op->region()) : op->operands())
      if (pointer->type() == Type::Ptr) together.push_back(offsets.reachedBy(pointer));
  }
  for (unsigned object : touched)
    if (activity.holdsActive(offsets.pointsTo()[object])) shadowed.insert(object);
  for (size_t known = 0; known != shadowed.size();) {
    known = shadowed.size();
    for (const Objects& objects : together)
      if (!(objects & shadowed).empty()) shadowed |= objects;
  }
}

/// A sweep clears the adjoints that it takes, for the sake of earlier writes, and adds to those of what was read.
void PrimalProgram::findCotangentsInPlace() {
  std::vector<Op*> ops = hostOps(*function);
  for (unsigned object : shadowed) {
    const Value* origin = offsets.pointsTo()[object];
    auto isIn = [&](const Parameters& list) { return contains(list, origin->index()); };
    if (!origin->isArgument() || !isIn(request.outputs) || isIn(request.inputs)) continue;
    unsigned actions = 0;
    const Op* previous = nullptr;
    bool isOnlyAddedTo = true, isSimple = true;
    for (const Op* op : ops) {
      if (!(readBy(*op) | writtenBy(*op)).contains(object)) continue;
      if (!previous || !areVersions(*previous, *op)) ++actions;
      previous = op;
      isSimple &= analysis::loopDepth(*op) == 0 && (op->is(Opcode::Launch) || !readBy(*op).contains(object));
      for (const Value* pointer : op->is(Opcode::Launch) ? freeValues(op->region()) : op->operands())
        if (Objects reached = offsets.reachedBy(pointer); reached.contains(object) && reached.size() > 1)
          isSimple = isOnlyAddedTo = false;
      for (const auto& [access, effect] : effectsOf(*op))
        isOnlyAddedTo &= access->is(Opcode::AtomicAdd) || !offsets.reachedBy(effect.pointer).contains(object);
    }
    if (isOnlyAddedTo || (isSimple && actions == 1)) cotangentsInPlace.insert(object);
  }
}

void PrimalProgram::findZeroedLate() {
  for (unsigned object : shadowed) {
    const Value* origin = offsets.pointsTo()[object];
    auto isIn = [&](const Parameters& list) { return contains(list, origin->index()); };
    bool startsAsZero = origin->isArgument() ? !isIn(request.outputs) && (request.overwrites || !isIn(request.inputs))
                                             : analysis::loopDepth(*origin->op()) == 0;
    if (startsAsZero && leaveZeroingToLastReader(function->body(), object)) zeroedLate.insert(object);
  }
}

/// Succeeds if the last operation to touch the object is a launch that only reads it, or a branch with such a launch.
bool PrimalProgram::leaveZeroingToLastReader(const Region& region, unsigned object) {
  auto touches = [&](const Op& op) { return (readBy(op) | writtenBy(op)).contains(object); };
  const Op* last = &region.yield();
  while (last && !analysis::isOrHolds(*last, touches)) last = last->previous();
  if (!last) return false;
  if (last->is(Opcode::If)) {
    std::array taken = {leaveZeroingToLastReader(last->region(0), object),
                        leaveZeroingToLastReader(last->region(1), object)};
    if (taken[0] != taken[1]) zeroedBy[&last->region(taken[0] ? 1 : 0)].insert(object);
    return taken[0] || taken[1];
  }
  if (!last->is(Opcode::Launch) || writtenBy(*last).contains(object) || (writtenBy(*last) & shadowed).empty())
    return false;
  for (Value* pointer : freeValues(last->region()))
    if (offsets.reachedBy(pointer).contains(object) && (pointer->type() != Type::Ptr || !offsets.of(pointer).isFixed()))
      return false;
  zeroedBy[&last->region()].insert(object);
  return true;
}

}  // namespace unweave::autodiff
