#include "autodiff/stencil/Axes.h"

#include <algorithm>

#include "autodiff/stencil/ValueNumbering.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

std::vector<Axis::Use> usesOf(const Op& launch, Opcode opcode, unsigned dimension) {
  std::vector<Axis::Use> uses;
  for (const Op* op : collect(launch.region(), opcode))
    if (op->attributes.axis == dimension) uses.push_back({op->result(), 0});
  return uses;
}

/// Finds the sums that hold one dimension's global coordinate, if every use of its parts leads to one.
class SumFinder {
 public:
  SumFinder(const Op& launch, unsigned dimension) : axis_{Axis::Kind::Global, dimension} {
    for (Opcode opcode : {ThreadIdx, BlockIdx, BlockDim})
      for (Axis::Use use : usesOf(launch, opcode, dimension)) parts_[opcode].push_back(use.value);
  }

  std::optional<Axis> find() {
    if (parts_[ThreadIdx].size() != 1 || parts_[BlockIdx].size() != 1) return std::nullopt;
    return leadsToSums(parts_[ThreadIdx][0]) && leadsToSums(parts_[BlockIdx][0]) ? std::optional(axis_) : std::nullopt;
  }

 private:
  bool leadsToSums(Value* value, unsigned steps = 5) {
    if (std::ranges::count(axis_.uses, value, &Axis::Use::value) != 0) return true;
    if (auto offset = offsetOf(value)) {
      axis_.uses.push_back({value, *offset});
      return true;
    }
    return steps != 0 && std::ranges::all_of(value->users(), [&](const Op* user) {
             return user->numResults() == 1 && indices_.open(user->result()) && user->result()->type() != Type::Ptr &&
                    leadsToSums(user->result(), steps - 1);
           });
  }

  std::optional<int64_t> offsetOf(Value* value) {
    auto part = [&](Opcode opcode) { return indices_.of(parts_[opcode][0]); };
    IndexExpr block = part(BlockIdx), rest = indices_.of(value) - part(ThreadIdx);
    int64_t fixedSize = rest.factorOf(block.terms().begin()->first);
    if (fixedSize == 0 ? parts_[BlockDim].empty() : fixedSize != axis_.blockSize.value_or(fixedSize))
      return std::nullopt;
    auto offset = (rest - block * (fixedSize == 0 ? part(BlockDim) : fixedSize)).asConstant();
    if (!offset || *offset < -kLargestOffset || *offset > kLargestOffset) return std::nullopt;
    if (fixedSize != 0) axis_.blockSize = fixedSize;
    return offset;
  }

  Axis axis_;
  Indices indices_{{}};
  std::map<Opcode, Values> parts_;
};

}  // namespace

std::string Axis::name() const {
  auto isNamed = [](const Use& use) { return use.offset == 0 && !use.value->name.empty(); };
  auto named = std::ranges::find_if(uses, isNamed);
  return named != uses.end() ? named->value->name : std::string(1, "xyz"[dimension]);
}

Value* Axis::emitCoordinate(const Builder& at) const {
  auto part = [&](Opcode opcode) { return at.coordinate(opcode, dimension); };
  Value* coordinate = part(kind == Kind::Thread ? ThreadIdx : BlockIdx);
  if (kind == Kind::Global) {
    Value* start = at.emit(Mul, {coordinate, part(BlockDim)});
    coordinate = at.emit(Add, {start, part(ThreadIdx)});
  }
  coordinate->name = name();
  return coordinate;
}

Value* Axis::emitExtent(Op& launch) const {
  Value* blocks = launch.operand(launch_operand::Grid + dimension);
  Value* threads = launch.operand(launch_operand::Block + dimension);
  return kind == Kind::Global ? Builder(launch).emit(Mul, {blocks, threads}) : kind == Kind::Block ? blocks : threads;
}

std::vector<Axis> axesOf(const Op& launch) {
  std::vector<Axis> axes;
  for (unsigned dimension = 0; dimension < 3; ++dimension) {
    if (auto global = SumFinder(launch, dimension).find()) {
      axes.push_back(std::move(*global));
      continue;
    }
    axes.push_back({Axis::Kind::Thread, dimension, usesOf(launch, ThreadIdx, dimension)});
    axes.push_back({Axis::Kind::Block, dimension, usesOf(launch, BlockIdx, dimension)});
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.uses.empty(); });
  return axes;
}

}  // namespace unweave::autodiff::stencil
