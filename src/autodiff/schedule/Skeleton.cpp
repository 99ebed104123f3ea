#include "autodiff/schedule/Skeleton.h"

#include <algorithm>

#include "analysis/index/ConstantBounds.h"

namespace unweave::autodiff::schedule {

using namespace ir;
using enum Opcode;

Skeleton::Skeleton(const Op& launch, std::vector<Op*> accesses)
    : launch_(launch), accesses_(std::move(accesses)), slice_(launch.region()) {
  for (const Op* access : accesses_) {
    slice_.addPlace(*access);
    slice_.add(access->operand(0));
  }
}

std::vector<Op*> Skeleton::effects() const {
  std::vector<Op*> ops = slice_.ops();
  std::erase_if(ops, [](const Op* op) { return op->isPure() || op->is(If); });
  return ops;
}

bool Skeleton::needs(const Op& op) const {
  return std::ranges::any_of(op.results(), [&](const Value* result) { return slice_.contains(result); });
}

Op& Skeleton::emit(const Builder& host, const Visitor& visit) const {
  Values shape = launch_.operands();
  shape[launch_operand::SharedBytes] = host.zero(Type::I64);
  Op& launch = host.at(launch_.location).create(Launch, shape, {}, launch_.attributes);
  Cloner values(host.function());
  copy(launch_.region(), Builder::atEnd(launch.addRegion()), values, visit);
  return launch;
}

void Skeleton::copy(const Region& region, const Builder& at, Cloner& values, const Visitor& visit) const {
  for (Op* op : region.ops()) {
    if (!slice_.contains(*op)) continue;
    Builder here = at.at(op->location);
    if (std::ranges::count(accesses_, op) != 0) visit(*op, here, values[op->operand(0)]);
    if (op->is(If)) {
      Op& branch = here.createIf(values[op->operand(0)]);
      for (size_t side : {0, 1}) copy(op->region(side), Builder::atEnd(branch.region(side)), values, visit);
      for (const Value* result : op->results()) {
        auto yielded = [&](size_t side) { return values[op->region(side).yield().operand(result->index())]; };
        if (slice_.contains(result)) values.map(result, addIfResult(branch, yielded(0), yielded(1)));
      }
    } else if (op->is(Loop)) {
      Op& loop = here.createLoop(values[op->operand(0)]);
      std::vector<std::pair<Carried, Carried>> pairs;
      for (size_t i = 0; i < op->numResults(); ++i) {
        Carried old{*op, i};
        if (!slice_.contains(old.argument()) && !slice_.contains(old.result())) continue;
        Carried carried = pairs.emplace_back(old, addCarried(loop, values[old.initial()])).second;
        carried.argument()->name = old.argument()->name;
        values.map(old.argument(), carried.argument());
        values.map(old.result(), carried.result());
      }
      copy(op->region(), Builder::atEnd(loop.region()), values, visit);
      for (const auto& [old, carried] : pairs) carried.setNext(values[old.next()]);
      loop.region().yield().setOperand(0, values[op->region().yield().operand(0)]);
    } else if (needs(*op)) {
      values.clone(*op, here);
    }
  }
}

void resizeLaunch(Op& launch, unsigned operand, Value* size) {
  auto givesSize = [&](const Op& op) {
    return (op.is(BlockDim) || op.is(GridDim)) && analysis::extentOperandOf(op) == operand;
  };
  for (Op* op : collect(launch.region(), givesSize))
    op->replaceWith({Builder(launch).cast(Trunc, launch.operand(operand), Type::I32)});
  launch.setOperand(operand, size);
}

}  // namespace unweave::autodiff::schedule
