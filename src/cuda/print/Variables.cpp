// A value without a name that is used once goes into the statement that uses it. Every other gets a variable. Then the
// results of branches and the carried values of loops take over the variables of what flows into them, wherever the two
// are never alive together:
//
//   r = loop (s = 0) { t = if c { yield s + x } else { yield s }; yield t }    =>    while (...) { if (c) s += x; }
#include "cuda/print/Variables.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "analysis/control/Moves.h"
#include "analysis/memory/ProgramOrder.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

/// In operations. A chain of tests reads well at any length, but its printing recurses.
constexpr unsigned kLongestExpression = 7, kLongestTest = 200;
/// Keeps the search for interference from growing with the cube of a kernel's length.
constexpr size_t kMostValues = 48;

/// Whether it reads better written out at each use than as a variable.
bool isRepeatable(const Op& op) {
  if (op.is(Or))
    return op.result()->type() == Type::Bool &&
           std::ranges::all_of(op.operands(), [](const Value* v) { return v->isArgument() && !v->definer(); });
  if (op.is(SToF) || op.is(Trunc)) return op.operand(0)->isArgument();
  return op.operands().empty() || op.is(PtrAdd) || op.is(SExt) || op.is(ZExt) || op.is(FNeg);
}

/// Whether C++ evaluates the operands only as it needs them.
bool isLazy(const Op& op) { return op.is(Select) || ((op.is(And) || op.is(Or)) && op.result()->type() == Type::Bool); }

/// Whether the name, if it has one, will be seen anyway.
bool canLoseName(const Value* value) {
  if (value->name.empty()) return true;
  if (value->users().size() != 1) return false;
  const Op& user = *value->users()[0];
  return user.is(Yield) || user.is(Loop) || (user.numResults() == 1 && user.result()->name == value->name);
}

}  // namespace

std::string Variable::name() const {
  auto named = std::ranges::find_if(values, [](const Value* value) { return !value->name.empty(); });
  return named == values.end() ? "" : (*named)->name;
}

Variables::Variables(const Function& function) {
  Position counts{};
  number(function.body(), counts);
  findLongExpressions(function);
  chooseInlining(function.body());
  coalesce(function);
  for (Variable& variable : variables_)
    if (!variable.values.empty()) place(variable);
}

void Variables::number(const Region& region, Position& counts) {
  for (const Op& op : region) {
    Position& position = positions_[&op] = counts;
    ++counts.start;
    counts.writes += op.has(trait::Writes | trait::Orders | trait::Acts) || op.hasFlag(flag::Volatile);
    counts.effects += !op.isPure();
    for (const auto& nested : op.regions()) number(*nested, counts);
    position.end = counts.start - 1;
  }
}

void Variables::findLongExpressions(const Function& function) {
  walk(function.body(), [&](const Op& op) {
    if (op.numResults() != 1 || !op.regions().empty()) return;
    bool isTest = isLazy(op) && !op.is(Select);
    unsigned length = !isRepeatable(op) || op.is(PtrAdd);
    for (const Value* operand : op.operands()) {
      auto found = lengths_.find(operand->op());
      if (found != lengths_.end() && (operand->users().size() == 1 || isRepeatable(*operand->op())) &&
          canLoseName(operand))
        length += found->second;
    }
    const std::vector<Op*>& users = op.result()->users();
    bool isWholeStatement = users.size() == 1 && (users[0]->is(Store) || users[0]->is(Yield));
    bool mayBeLong = isWholeStatement || isTest || op.info().shape == Shape::FloatCompare || op.is(Separable);
    if (length <= (mayBeLong ? kLongestTest : kLongestExpression) ||
        (op.is(PtrAdd) && length <= 2 * kLongestExpression))
      lengths_[&op] = length;
  });
}

Variables::Sites Variables::sitesOf(const Value* value) const {
  Sites sites;
  for (const Op* user : value->users()) {
    auto found = sites_.find(user);
    if (found == sites_.end()) {
      sites.push_back(user);
    } else {
      sites.insert(sites.end(), found->second.begin(), found->second.end());
    }
  }
  return sites;
}

bool Variables::mayMoveTo(const Op& op, const Op& site) const {
  if (op.isPure()) {
    bool entersLoop = false;
    for (const Op* inner = &site; &inner->parent() != &op.parent(); inner = inner->parentOp())
      entersLoop |= inner->parentOp()->is(Loop);
    return !entersLoop || op.info().cost <= 1;
  }
  if (&site.parent() != &op.parent() || op.has(trait::Allocates | trait::Acts) || op.hasFlag(flag::Volatile))
    return false;
  const Position &from = positions_.at(&op), &to = positions_.at(&site);
  if (op.is(Load)) return from.writes == to.writes;
  // A collective or an atomic must run exactly once, and in its turn.
  const Op* user = op.result()->users()[0];
  while (user != &site && !isLazy(*user)) user = user->result()->users()[0];
  return !isLazy(*user) && from.effects + 1 == to.effects;
}

void Variables::chooseInlining(const Region& region) {
  std::vector<Op*> ops = region.ops();
  for (const Op* op : std::views::reverse(ops)) {
    for (const auto& nested : op->regions()) chooseInlining(*nested);
    if (op->numResults() != 1 || !op->regions().empty()) continue;
    Sites sites = op->is(Opcode::LoopTest) ? Sites{op} : sitesOf(op->result());
    bool isOfLoopTest =
        op->isPure() && sites.size() == 1 && sites[0]->is(Opcode::LoopTest) && &op->parent() == &sites[0]->parent();
    bool isShort = lengths_.contains(op) && canLoseName(op->result());
    if (isOfLoopTest ||
        (isShort && ((op->isPure() && isRepeatable(*op)) || (sites.size() == 1 && mayMoveTo(*op, *sites[0])))))
      sites_.emplace(op, std::move(sites));
  }
}

void Variables::coalesce(const Function& function) {
  auto hasOwnDeclaration = [](const Op& op) {
    return op.has(trait::Allocates) || (op.is(Load) && op.numResults() > 1);
  };
  walk(function.body(), [&](Op& op) {
    if (isInlined(&op) || hasOwnDeclaration(op)) return;
    for (Value* result : op.results()) {
      if (result->isUnused() && op.regions().empty()) continue;
      Variable& variable = variables_.emplace_back();
      if (op.is(Loop)) variable.values.push_back(op.region().argument(result->index()));
      variable.values.push_back(result);
      for (const Value* value : variable.values) variableOf_[value] = &variable;
    }
  });
  walk(function.body(), [&](Op& op) {
    // As the source has it: v += x, and not v_2 = v + x.
    if (op.isPure() && of(op.result()) && !op.result()->name.empty())
      for (const Value* operand : op.operands())
        if (operand->name == op.result()->name && operand->type() == op.result()->type()) merge(op.result(), operand);
    for (size_t i = 0; i < op.numResults() && !op.regions().empty(); ++i) {
      Values sources = analysis::choicesOf(op.result(i));
      if (op.is(Loop)) std::ranges::reverse(sources);  // a copy costs more in every iteration than before the first
      for (const Value* source : sources) {
        variableOf_.at(op.result(i))->mayBeUndefined |= source->isUndefined();
        merge(op.result(i), source);
      }
    }
  });
}

void Variables::merge(const Value* a, const Value* b) {
  if (!variableOf_.contains(b)) return;
  Variable &first = *variableOf_.at(a), &second = *variableOf_.at(b);
  if (&first == &second || first.values.size() + second.values.size() > kMostValues) return;
  if (!first.name().empty() && !second.name().empty() && first.name() != second.name()) return;
  for (const Value* x : first.values)
    for (const Value* y : second.values)
      if (pointOf(x) == pointOf(y) || isAliveAt(x, y) || isAliveAt(y, x)) return;
  for (Value* value : std::exchange(second.values, {})) {
    first.values.push_back(value);
    variableOf_[value] = &first;
  }
  first.mayBeUndefined |= second.mayBeUndefined;
}

/// Where a value comes to be. A statement at position p reads at 2p, and its results appear just after its end.
size_t Variables::pointOf(const Value* value) const {
  const Op& op = *value->definer();
  if (value->isArgument() || op.regions().empty()) return 2 * positions_.at(&op).start + 1;
  return 2 * positions_.at(&op).end + 1;
}

bool Variables::isAliveAt(const Value* value, const Value* other) const {
  size_t point = pointOf(other);
  if (pointOf(value) > point) return false;
  const Op& definition = *other->definer();
  return std::ranges::any_of(sitesOf(value), [&](const Op* site) {
    if (2 * positions_.at(site).start > point) return !analysis::areInOppositeBranches(definition, *site);
    for (const Op* loop = site->parentOp(); loop && !loop->region().defines(value); loop = loop->parentOp())
      if (loop->is(Loop) && loop->region().encloses(other->region())) return true;
    return false;
  });
}

void Variables::place(Variable& variable) {
  std::ranges::sort(variable.values, {}, [&](const Value* value) {
    return std::pair(positions_.at(value->definer()).start, !value->isArgument());
  });
  const Op* statement = variable.values.front()->definer();
  for (const Value* value : variable.values)
    while (!statement->parent().encloses(&value->definer()->parent())) statement = statement->parentOp();
  variable.declaredAt = statement;
  declarations_[statement].push_back(&variable);
}

const Variable* Variables::of(const Value* value) const {
  auto found = variableOf_.find(value);
  return found == variableOf_.end() ? nullptr : found->second;
}

std::vector<const Variable*> Variables::declaredAt(const Op& statement) const {
  auto found = declarations_.find(&statement);
  return found == declarations_.end() ? std::vector<const Variable*>{} : found->second;
}

std::vector<const Variable*> Variables::readBy(const Value* value) const {
  if (const Variable* variable = of(value)) return {variable};
  std::vector<const Variable*> read;
  if (isInlined(value->op()))
    for (const Value* operand : value->op()->operands()) std::ranges::copy(readBy(operand), std::back_inserter(read));
  return read;
}

}  // namespace unweave::cuda
