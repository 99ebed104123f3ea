#include "rewrite/simplify/Unroll.h"

#include <algorithm>

#include "analysis/control/TripCount.h"
#include "ir/Clone.h"

namespace unweave::rewrite {

using namespace ir;

namespace {

constexpr unsigned kMostTrips = 6;
constexpr size_t kLargestBody = 96;

bool isWorthUnrolling(const Op& loop) {
  std::vector<Op*> ops = collect(loop.region(), [](const Op&) { return true; });
  auto movesWithTheLoop = [&](const Op* op) {
    return op->info().shape == Shape::Shuffle && loop.region().defines(op->operand(2));
  };
  auto mustStaySingle = [](const Op* op) {
    return op->is(Opcode::Push) || op->is(Opcode::Pop) || op->is(Opcode::Loop) || op->is(Opcode::Launch);
  };
  return !loop.hasFlag(flag::Evaluated) && ops.size() <= kLargestBody && std::ranges::any_of(ops, movesWithTheLoop) &&
         std::ranges::none_of(ops, mustStaySingle);
}

}  // namespace

void unroll(Op& loop, unsigned trips) {
  Values state = loop.operands();
  for (unsigned trip = 0; trip < trips; ++trip) {
    Cloner cloner(loop.function());
    for (const Value* argument : loop.region().arguments()) cloner.map(argument, state[argument->index() + 1]);
    state = cloner.inlineRegion(loop.region(), Builder(loop));
  }
  loop.replaceWith({state.begin() + 1, state.end()});
}

bool unrollShuffleLoops(Function& function) {
  bool changed = false;
  for (Op* loop : collect(function.body(), Opcode::Loop)) {
    auto trips = isWorthUnrolling(*loop) ? analysis::constantTripCount(*loop, kMostTrips) : std::nullopt;
    if (trips) unroll(*loop, *trips);
    changed |= trips.has_value();
  }
  return changed;
}

}  // namespace unweave::rewrite
