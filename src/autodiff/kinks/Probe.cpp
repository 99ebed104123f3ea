#include "autodiff/kinks/Probe.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/Builder.h"
#include "ir/Evaluate.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

constexpr unsigned kDeepest = 32, kDeepestCondition = 10;
constexpr double kStep = 0x1p-24;
/// The constants of two formulas that join were rounded to floats.
constexpr double kTolerance = 1e-5;

Bits bitsOf(double number) { return std::bit_cast<Bits>(number); }
Type widened(Type type) { return isFloat(type) ? Type::F64 : type; }

/// From 1/4 to 3/4, and so short that sums of a few are exact.
double arbitrary(size_t number) {
  return 0.25 + std::floor(std::fmod(static_cast<double>(number) * std::numbers::phi, 1) * 512) / 1024;
}

bool followsFromIntegers(const Value* value, unsigned depth = 0) {
  const Op* op = value->op();
  if (isFloat(value->type()) || depth == kDeepestCondition || (op && !op->regions().empty())) return false;
  return !op || !op->isPure() ||
         std::ranges::all_of(op->operands(), [&](const Value* from) { return followsFromIntegers(from, depth + 1); });
}

/// Of a choice that no tie decides, the arm that is not a constant. A constant such as 0 could hide a kink.
const Value* generalArmOf(const Value* value) {
  const Op* op = value->op();
  if (!isFloat(value->type()) || !(op->is(Opcode::If) || op->is(Opcode::Select))) return nullptr;
  auto arm = [&](unsigned side) {
    return op->is(Opcode::If) ? op->region(side).yield().operand(value->index()) : op->operand(side + 1);
  };
  if (!followsFromIntegers(op->operand(0))) return nullptr;
  if (arm(0)->isLiteral() && arm(1)->isLiteral()) return arm(arm(0)->is(0) || arm(0)->isUndefined());
  return arm(0)->isLiteral() ? arm(1) : arm(1)->isLiteral() ? arm(0) : nullptr;
}

bool differ(double a, double b) { return std::abs(a - b) > kTolerance * (1 + std::abs(a) + std::abs(b)); }

}  // namespace

Probe::Behaviour Probe::behaviourOf(const Value* value) {
  struct Line {
    double height, slope;
  };
  auto lineFrom = [&](double near) {
    double first = at(value, near), second = at(value, 2 * near);
    return Line{2 * first - second, (second - first) / near};
  };
  loopResults_.clear();
  Line above = lineFrom(kStep), below = lineFrom(-kStep);
  auto steepens = [&](Line line, double near) {
    return !(std::abs(line.slope) <= 1.1 * std::abs(lineFrom(16 * near).slope) + 1e-3);
  };
  if (steepens(above, kStep) || steepens(below, -kStep)) return Behaviour::Steep;
  if (differ(above.height, below.height)) return Behaviour::Jumps;
  return differ(above.slope, below.slope) ? Behaviour::Bent : Behaviour::Smooth;
}

bool Probe::crosses(const Value* value, const Value* other) {
  auto gap = [&](double distance) { return at(value, distance) - (other ? at(other, distance) : 0); };
  double height = gap(0);
  auto parts = [&](double near) { return differ((gap(near) - height) / near, 0); };
  return !differ(height, 0) && (parts(kStep) || parts(-kStep)) && behaviourOf(value) != Behaviour::Steep;
}

double Probe::at(const Value* value, double distance) {
  known_.clear();
  size_t first = form_.terms.begin()->first;
  double rest = form_.constant;
  for (const auto& [number, term] : form_.terms) {
    known_[number] = bitsOf(arbitrary(number));
    if (number != first) rest += term.factor * arbitrary(number);
  }
  known_[first] = bitsOf(distance - rest);
  return std::bit_cast<double>(evaluate(value, 0));
}

Bits Probe::evaluate(const Value* value, unsigned depth) {
  Type type = value->type();
  if (value->isLiteral()) return isFloat(type) ? bitsOf(value->asFloat()) : value->bits();
  size_t number = numbering_.of(value);
  if (auto found = known_.find(number); found != known_.end()) return found->second;
  Bits bits = isFloat(type) ? bitsOf(arbitrary(number)) : 1;
  if (const Op* op = depth < kDeepest ? value->op() : nullptr) {
    if (const Value* general = generalArmOf(value)) {
      bits = evaluate(general, depth + 1);
    } else if (op->is(Opcode::If)) {
      bool isTaken = evaluate(op->operand(0), depth + 1) != 0;
      bits = evaluate(op->region(isTaken ? 0 : 1).yield().operand(value->index()), depth + 1);
    } else if (op->is(Opcode::Loop)) {
      if (std::ranges::count(loopResults_, value) == 0) loopResults_.push_back(value);
    } else if (op->is(Opcode::FloatCast) || op->is(Opcode::Surrogate)) {
      bits = evaluate(op->operand(0), depth + 1);
    } else if (isEvaluable(*op) && !op->is(Opcode::Bitcast)) {
      bits = compute(*op, depth);
    }
  }
  return known_[number] = bits;
}

Bits Probe::compute(const Op& op, unsigned depth) {
  Values types;
  std::vector<Bits> operands;
  for (const Value* operand : op.operands()) {
    types.push_back(scratch_.undefined(widened(operand->type())));
    operands.push_back(evaluate(operand, depth + 1));
  }
  Op& wide = Builder::atEnd(scratch_.body()).create(op.opcode(), types, {widened(op.result()->type())}, op.attributes);
  Bits bits = ir::evaluate(wide, operands);
  wide.erase();
  return bits;
}

}  // namespace unweave::autodiff
