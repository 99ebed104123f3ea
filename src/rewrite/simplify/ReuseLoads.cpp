#include "rewrite/simplify/ReuseLoads.h"

#include <algorithm>

#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"

namespace unweave::rewrite {

using namespace ir;
using analysis::Displaced, analysis::splitAddress;

namespace {

/// Keeps the pass linear in long straight code.
constexpr size_t kMostRemembered = 96;

class LoadReuser {
 public:
  explicit LoadReuser(const Function& function) : pointsTo_(function) {}

  /// `known` are the loads and stores whose values memory still holds.
  bool run(const Region& region, std::vector<const Op*> known) {
    bool changed = false;
    for (Op* op : region.ops()) {
      bool isPlain = !op->hasFlag(flag::Volatile);
      if (op->is(Opcode::Load) && isPlain && reuse(*op, known)) {
        changed = true;
        continue;
      }
      if (op->is(Opcode::If))
        for (const auto& nested : op->regions()) changed |= run(*nested, known);
      std::vector<const Op*> effects = effectsIn(*op);
      std::erase_if(known, [&](const Op* access) { return isDisturbed(*access, effects); });
      if (op->is(Opcode::Launch)) changed |= run(op->region(), {});
      if (op->is(Opcode::Loop)) {
        changed |= run(op->region(), known);
        changed |= hoistLoads(*op, effects);
      }
      if ((op->is(Opcode::Load) || op->is(Opcode::Store)) && isPlain) known.push_back(op);
      if (known.size() > kMostRemembered) known.erase(known.begin());
    }
    return changed;
  }

 private:
  static bool reuse(Op& load, const std::vector<const Op*>& known) {
    Displaced address = splitAddress(load);
    for (const Op* access : known) {
      Value* value = access->is(Opcode::Load) ? access->result() : access->operand(1);
      if (value->type() != load.result()->type() || splitAddress(*access) != address) continue;
      load.replaceWith({value});
      return true;
    }
    return false;
  }

  /// What may change memory, in an operation or nested in it.
  static std::vector<const Op*> effectsIn(const Op& root) {
    std::vector<const Op*> effects;
    auto note = [&](const Op& op) {
      if (op.has(trait::Writes | trait::Orders) || op.hasFlag(flag::Volatile)) effects.push_back(&op);
    };
    note(root);
    for (const auto& region : root.regions()) walk(*region, note);
    return effects;
  }

  bool isDisturbed(const Op& access, const std::vector<const Op*>& effects) const {
    return std::ranges::any_of(effects, [&](const Op* effect) {
      // A lock or a counter may hand over any memory but the thread's own.
      bool synchronises = effect->has(trait::Orders) || !effect->has(trait::Writes) ||
                          (effect->isAtomic() && !effect->result()->isUnused());
      return (synchronises && !isPrivate(access)) || mayOverwrite(*effect, access);
    });
  }

  bool isPrivate(const Op& access) const {
    const analysis::PointsToSet& address = pointsTo_.of(access.operand(0));
    return !address.isUnknown && std::ranges::all_of(address.targets, analysis::isLocal, &analysis::Target::object);
  }

  bool mayOverwrite(const Op& op, const Op& access) const {
    if (op.isAccess()) return op.stores() && mayOverlap(access, op);
    return std::ranges::any_of(memoryEffectsOf(op), [&](const MemoryEffect& effect) {
      return effect.writes && pointsTo_.mayOverlap(effect, effectOf(access));
    });
  }

  bool mayOverlap(const Op& a, const Op& b) const {
    Displaced first = splitAddress(a), second = splitAddress(b);
    if (first.base != second.base) return pointsTo_.mayOverlap(a, b);
    Bits distance = static_cast<Bits>(second.offset) - static_cast<Bits>(first.offset);
    return distance < byteSize(accessedType(a)) || -distance < byteSize(accessedType(b));
  }

  /// Only from a loop that is certain to run, or the address might be wild.
  bool hoistLoads(Op& loop, const std::vector<const Op*>& effects) const {
    if (!loop.operand(0)->is(1)) return false;
    bool changed = false;
    for (Op* op : loop.region().ops()) {
      if (deepTraits(*op) & trait::Acts) break;  // an assertion may be what makes the address valid
      if (!op->is(Opcode::Load) || op->hasFlag(flag::Volatile) || loop.region().defines(op->operand(0))) continue;
      if (isDisturbed(*op, effects)) continue;
      op->moveBefore(loop);
      changed = true;
    }
    return changed;
  }

  analysis::PointsTo pointsTo_;
};

}  // namespace

bool reuseLoads(Function& function) { return LoadReuser(function).run(function.body(), {}); }

}  // namespace unweave::rewrite
