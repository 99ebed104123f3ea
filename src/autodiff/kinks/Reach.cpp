#include "autodiff/kinks/Reach.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "autodiff/Rules.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr size_t kMostValues = 256;
constexpr unsigned kLongestChain = 16;

/// The results of `user` that get a derivative from `value`.
Values successorsOf(const Value* value, Op& user) {
  Values successors;
  if (user.info().shape == Shape::Group) return {user.result()};
  if (!user.isPure()) {
    for (auto [from, to] : analysis::movesOf(user.is(Yield) ? *user.parentOp() : user))
      if (from == value) successors.push_back(to);
    return successors;
  }
  for (unsigned i = 0; i < user.operands().size(); ++i)
    if (user.operand(i) == value && (user.is(Surrogate) ? i == 1 : isDifferentiable(user, i))) return {user.result()};
  return {};
}

void addGuardsAround(const Region* region, std::vector<Guard>& guards) {
  for (; region->parentOp(); region = &region->parentOp()->parent()) {
    const Op& outer = *region->parentOp();
    if (!outer.is(If)) continue;
    Guard guard{outer.operand(0), region == &outer.region(0)};
    if (std::ranges::count(guards, guard) == 0) guards.push_back(guard);
  }
}

}  // namespace

Reach reachOf(const Value* value) {
  Reach reach{.values = {value}};
  for (std::vector pending = {value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    auto include = [&](const Value* successor) {
      reach.goesFurther |= reach.values.size() >= kMostValues;
      if (reach.values.size() < kMostValues && reach.values.insert(successor).second) pending.push_back(successor);
    };
    if (Op* loop = next->isArgument() ? next->region()->parentOp() : nullptr) include(loop->result(next->index()));
    for (Op* user : next->users()) {
      if (user->stores()) reach.writes.push_back(user);
      reach.goesFurther |= user->is(Bitcast);
      for (const Value* successor : successorsOf(next, *user)) {
        if (user->isPure()) reach.users.push_back(user);
        include(successor);
      }
    }
  }
  return reach;
}

std::vector<Guard> guardsOf(const Value* value) {
  std::vector<Guard> guards;
  addGuardsAround(value->region(), guards);
  for (unsigned length = 0; value && !value->isArgument() && length < kLongestChain; ++length) {
    std::vector<Op*> users = value->users();
    std::erase_if(users, [&](Op* user) { return user->isPure() && successorsOf(value, *user).empty(); });
    if (users.empty() || std::ranges::count(users, users[0]) != std::ssize(users)) break;
    Op& user = *users[0];
    addGuardsAround(&user.parent(), guards);
    if (user.is(Select) && users.size() == 1) guards.push_back({user.operand(0), user.operand(1) == value});
    Values successors = successorsOf(value, user);
    value = successors.size() == 1 ? successors[0] : nullptr;
  }
  return guards;
}

}  // namespace unweave::autodiff
