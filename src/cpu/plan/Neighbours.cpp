// A narrow offset is a polynomial modulo 2^32. If two differ only in their uniform terms, and a lane makes both
// accesses, then both are in bounds, and so that difference is their exact distance:
//
//   %p = ptr_add %v, 4 * (x * n + z)               %p = ptr_add %v, 4 * (x * n + z)
//   %q = ptr_add %v, 4 * ((x + 1) * n + z)    =>   %q = ptr_add %p, 4 * n
#include "cpu/plan/Neighbours.h"

#include <algorithm>
#include <map>

#include "rewrite/build/EmitIndex.h"

namespace unweave::cpu {

using namespace ir;
using analysis::IndexExpr, analysis::Indices;

namespace {

class Anchorer {
 public:
  Anchorer(const Addressing& addressing, const LanePatterns& patterns) : addressing_(addressing), patterns_(patterns) {}

  /// The accesses of one object that have the same varying terms.
  struct Family {
    Value* anchor;
    IndexExpr uniform;
    std::map<IndexExpr, Value*> members;  ///< By their distance from the anchor.
  };
  using Families = std::map<std::pair<const Value*, IndexExpr>, Family>;

  /// An anchor serves only within a phase, and a loop may become one.
  void visit(const Region& region, Families families) {
    for (Op* op : region.ops()) {
      if (op->isAccess()) anchor(*op, families);
      if (op->is(Opcode::Loop) || (deepTraits(*op) & trait::Orders)) families.clear();
      for (const auto& nested : op->regions()) visit(*nested, families);
    }
  }

 private:
  void anchor(Op& access, Families& families) {
    Op* user = &access;
    if (Op* last = access.operand(0)->definedBy(Opcode::PtrAdd); last && !addressing_.narrow.contains(last))
      user = last;
    Value* address = user->operand(0);
    if (!addressing_.narrow.contains(address->op()) || address->op()->attributes.scale != 1 ||
        patterns_.of(address).kind != LanePattern::Kind::Varying)
      return;

    IndexExpr offset = indices_.of(address->op()->operand(1)).modulo(Type::I32);
    IndexExpr uniform = uniformPartOf(offset, indices_, patterns_);
    Family first{address, uniform, {{0, address}}};
    Family& family = families.try_emplace({address->op()->operand(0), offset - uniform}, first).first->second;
    IndexExpr distance = (uniform - family.uniform).modulo(Type::I32);
    Value*& member = family.members[distance];
    if (Builder at(*user); !member)
      member = at.ptrAdd(family.anchor, rewrite::emitIndex(at, distance, indices_, Type::I32), 1);
    user->setOperand(0, member);
  }

  const Addressing& addressing_;
  const LanePatterns& patterns_;
  Indices indices_{{.wrapping = Indices::Wrapping::Listed}};
};

}  // namespace

void anchorNeighbours(Function& kernel, const Addressing& addressing, const LanePatterns& patterns) {
  Anchorer(addressing, patterns).visit(kernel.body(), {});
}

IndexExpr uniformPartOf(const IndexExpr& expr, const Indices& indices, const LanePatterns& patterns) {
  auto isUniform = [&](unsigned atom) { return patterns.of(indices.atom(atom).value).isUniform(); };
  IndexExpr uniform;
  for (const auto& [atoms, factor] : expr.terms())
    if (std::ranges::all_of(atoms, isUniform)) uniform = uniform + IndexExpr(atoms, factor);
  return uniform;
}

}  // namespace unweave::cpu
