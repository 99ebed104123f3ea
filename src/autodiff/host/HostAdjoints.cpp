#include "autodiff/host/HostAdjoints.h"

#include "autodiff/Chain.h"
#include "autodiff/Shadows.h"

namespace unweave::autodiff {

using namespace ir;

void HostAdjoints::add(const Builder& at, const Value* scalar, Value* term) {
  if (!term || !activity_.isActive(scalar)) return;
  if (!adjoints_.contains(scalar)) adjoints_.emplace(scalar, variables_.declare(term->type(), derivativeName(scalar)));
  const rewrite::Variable& adjoint = adjoints_.at(scalar);
  adjoint.set(at, sum(at, adjoint.get(at), term));
}

Value* HostAdjoints::take(const Builder& at, const Value* scalar) {
  Type type = derivativeType(scalar->type());
  Value* total = nullptr;
  if (auto found = sums_.find(scalar); found != sums_.end()) {
    total = at.load(Type::F64, found->second);
    if (type != Type::F64) total = at.cast(Opcode::FloatCast, total, type);
    at.create(Opcode::Fill, {found->second, at.zero(Type::I8), at.integer(Type::I64, sizeof(double))});
  }
  if (auto found = adjoints_.find(scalar); found != adjoints_.end()) {
    total = sum(at, total, found->second.get(at));
    found->second.set(at, at.zero(type));
  }
  return total;
}

Value* HostAdjoints::sumFor(const Value* scalar) {
  if (auto found = gradients_.find(scalar); found != gradients_.end()) return found->second;
  Value*& cell = sums_[scalar];
  if (!cell) {
    cell = scope_.allocate(start_, start_.integer(Type::I64, sizeof(double)), derivativeName(scalar),
                           {.flags = flag::Zeroed, .stride = sizeof(double)});
  }
  return cell;
}

}  // namespace unweave::autodiff
