#include "check/hazards/Taint.h"

#include <algorithm>
#include <cmath>

namespace unweave::check {

Taint TaintSources::aboutNumber(const ir::Op& op, Thread thread, std::span<const Cell> operands, const Cell& result) {
  ir::Type type = op.result()->type();
  double value = ir::isFloat(type) ? ir::asDouble(result.bits, type) : 0;
  if (std::isfinite(value)) {
    if (!isAboutNumber(result.taint)) return result.taint;
    auto other = std::ranges::find_if(operands, [&](const Cell& c) { return c.taint && !isAboutNumber(c.taint); });
    return other == operands.end() ? 0 : other->taint;
  }
  // An atomic's first operand stands for what was in memory.
  ir::Type from = op.isAtomic() ? type : op.operand(0)->type();
  if (result.taint || !ir::isFloat(from)) return result.taint;

  std::vector<double> numbers;
  for (const Cell& operand : operands) numbers.push_back(ir::asDouble(operand.bits, from));
  auto isAsBad = [&](double number) { return std::isnan(value) ? std::isnan(number) : !std::isfinite(number); };
  if (std::ranges::any_of(numbers, isAsBad)) return 0;
  Taint taint = about({Cause::NotFinite, &op, thread, result.bits});
  operands_[taint] = std::move(numbers);
  return taint;
}

Taint TaintSources::about(const Suspect& suspect) {
  auto [entry, isNew] = taints_.try_emplace(suspect, suspects_.size() + 1);
  if (isNew) suspects_.push_back(suspect);
  return entry->second;
}

void TaintSources::blame(Taint taint, const ir::Op& user) {
  auto [cause, op, thread, source, array] = suspects_[taint - 1];
  switch (cause) {
    case Cause::Unwritten: return report_.uninitializedRead({*op, thread, source, 0, array}, user);
    case Cause::AbsentLane: return report_.inactiveLane(*op, thread, source, user);
    case Cause::Contract: return report_.undefinedResult(*op, thread, user);
    case Cause::NotFinite:
      return report_.notFinite(*op, thread, operands_.at(taint), ir::asDouble(source, op->result()->type()), user);
  }
}

void TaintSources::clear() {
  suspects_.clear();
  taints_.clear();
  operands_.clear();
}

}  // namespace unweave::check
