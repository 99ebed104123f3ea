// What a loop or a collective gave is often dear to compute again, and cheap to keep, above all if many threads share
// it.
//
//   forward                                      backward
//   mean = block_sum(row) / n                    if saved { mean = saved[block] }
//   if saved && thread == 0                      else     { mean = block_sum(row) / n }
//     saved[block] = mean                        ... the sweep
//
// The second arm is all of the replay that the saved values make needless. It serves a launch for which they would take
// too much memory, and a caller that has not kept them. A backend compiles the kernel with just one of the arms.
#include "autodiff/residuals/SavedValues.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/residuals/Cut.h"
#include "ir/Idioms.h"
#include "rewrite/build/Export.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// A byte that is stored and loaded again, in the units of Ops.def. A float for each thread costs as much as a `pow`.
constexpr int64_t kCostPerByte = 16;
/// Finding the address costs this much, however many threads share the value.
constexpr int64_t kCostPerValue = 12;
constexpr int64_t kGuessedExtent = 32, kWarpSize = 32;

int64_t costToSave(Type type, const ThreadGroup& group) {
  int64_t threads = group.size.factor * (group.size.axes == 0 ? 1 : kGuessedExtent);
  return kCostPerValue + kCostPerByte * byteSize(type) / threads;
}

/// The operations outside loops that a replay keeps, since they have results or regions.
void listPlaces(const Region& region, std::vector<Op*>& places) {
  for (Op* op : region.ops()) {
    if (!op->regions().empty() || (op->numResults() != 0 && !op->stores())) places.push_back(op);
    for (size_t side = 0; side < 2 && op->is(Opcode::If); ++side) listPlaces(op->region(side), places);
  }
}

bool isLoopOrCollective(const Op& op) {
  return op.is(Opcode::Loop) || (op.has(trait::Convergent) && op.numResults() != 0);
}

bool countsIterations(const Carried& carried) {
  auto induction = analysis::inductionOf(carried);
  return induction && isInteger(carried.initial()->type()) && carried.initial()->is(0) && induction->step->is(1) &&
         induction->scale == 1;
}

/// Puts operations of a kernel into the second arms of branches on `isSaved`.
void skipIfSaved(const std::vector<Op*>& spared, Value* isSaved) {
  std::vector<Op*> guards;
  for (Op* op : spared) {
    if (guards.empty() || op->previous() != guards.back()) guards.push_back(&Builder(*op).createIf(isSaved));
    op->moveBefore(guards.back()->region(1).yield());
  }
  for (const Op* guard : guards)
    for (const Op* op : guard->region(1).ops())
      for (Value* result : op->results())
        rewrite::exportFrom(guard->region(1), result, guard->function().undefined(result->type()));
}

}  // namespace

/// Where the items of an array lie, for the host or for a thread.
class SavedValues::Layout {
 public:
  Layout(const Builder& at, const Array& array, const Op* launchOnHost = nullptr)
      : at_(at), array_(array), launch_(launchOnHost) {}

  Expr itemsPerBlock() const { return groupsPerBlock() * static_cast<double>(array_.values.size()); }

  /// The host sees to it that the index fits an int.
  Value* address(Value* start, size_t number) const {
    auto along = [&](Opcode opcode, unsigned axis) { return Expr(at_, at_.coordinate(opcode, axis)); };
    Expr block = along(Opcode::BlockIdx, 2);
    for (unsigned axis : {1, 0}) block = exactly(block, along(Opcode::GridDim, axis), along(Opcode::BlockIdx, axis));
    Expr run =
        exactly(block, block.like(static_cast<double>(array_.values.size())), block.like(static_cast<double>(number)));
    return at_.ptrAdd(start, exactly(run, groupsPerBlock(), groupInBlock()), byteSize(array_.type));
  }

  Value* isFirstOfGroup() const {
    return isWholeBlock() ? thread().equals(0) : thread().apply(Opcode::URem, span()) < count(array_.group.step);
  }

 private:
  bool isWholeBlock() const { return array_.group == ThreadGroup{ThreadCount::wholeBlock()}; }
  Expr thread() const { return {at_, at_.linearIndex(Opcode::ThreadIdx)}; }
  Expr span() const { return count(array_.group.size) * count(array_.group.step); }

  Expr exactly(Expr a, Expr b, Expr addend) const {
    Value* product = at_.emit(Opcode::Mul, {a, b}, flag::NoSignedWrap);
    return {at_, at_.emit(Opcode::Add, {product, addend}, flag::NoSignedWrap)};
  }

  Expr count(const ThreadCount& threads) const {
    Expr product(at_, at_.integer(launch_ ? Type::I64 : Type::I32, threads.factor));
    for (unsigned axis = 0; axis < 3; ++axis) {
      if ((threads.axes >> axis & 1) == 0) continue;
      product = product * product.with(launch_ ? launch_->operand(launch_operand::Block + axis)
                                               : at_.coordinate(Opcode::BlockDim, axis));
    }
    return product;
  }

  Expr groupsPerBlock() const {
    if (isWholeBlock()) return count({});
    return (count(ThreadCount::wholeBlock()) + span() - 1).apply(Opcode::UDiv, span()) * count(array_.group.step);
  }

  Expr groupInBlock() const {
    if (isWholeBlock()) return count({.factor = 0});
    Expr step = count(array_.group.step);
    return exactly(thread().apply(Opcode::UDiv, span()), step, thread().apply(Opcode::URem, step));
  }

  const Builder& at_;
  const Array& array_;
  const Op* launch_;
};

std::vector<SavedValues> SavedValues::ofLaunches(const Function& entry, const Request& request,
                                                 std::vector<Residual>& residuals, bool areAllowed) {
  std::vector<Op*> launches = collect(entry.body(), Opcode::Launch);
  std::vector all(launches.size(), SavedValues(request, residuals));
  auto maySave = [](const Op* launch) {
    return analysis::loopDepth(*launch) == 0 && analysis::isOrHolds(*launch, isLoopOrCollective);
  };
  if (!areAllowed || std::ranges::none_of(launches, maySave)) return all;

  // The forward function must not compute anything just to save it.
  FunctionCopy forward(entry);
  removeWorkForDerivatives(*forward.function);
  std::unordered_set<const Value*> computed;
  walk(forward.function->body(),
       [&](const Op& op) { std::ranges::copy(op.results(), std::inserter(computed, computed.end())); });
  auto isComputed = [&](const Value* value) {
    return computed.contains(forward.values[value->op()->result(value->index())]);
  };
  analysis::PointsTo pointsTo(entry);
  for (size_t i = 0; i < launches.size(); ++i)
    if (maySave(launches[i])) all[i].findCandidates(*launches[i], pointsTo, isComputed);
  return all;
}

/// What follows from the arguments by plain arithmetic is never saved: the backends learn much from how an index is
/// made.
void SavedValues::findCandidates(const Op& launch, const analysis::PointsTo& pointsTo,
                                 const std::function<bool(const Value*)>& isComputed) {
  std::vector<Op*> places;
  listPlaces(launch.region(), places);
  numPlaces_ = places.size();
  std::unordered_map<const Value*, bool> known;
  std::function<bool(const Value*)> isDear = [&](const Value* value) {
    const Op* op = launch.region().defines(value) ? value->op() : nullptr;
    if (!op) return false;
    if (auto found = known.find(value); found != known.end()) return found->second;
    bool isStaged = op->is(Opcode::Load) && !std::ranges::all_of(pointsTo.of(op->operand(0)).targets,
                                                                 analysis::isGlobal, &analysis::Target::object);
    return known[value] =
               isLoopOrCollective(*op) || isStaged || std::ranges::any_of(analysis::sourcesOf(value), isDear);
  };
  Agreement agreement(launch);
  for (size_t place = 0; place < places.size(); ++place) {
    const Op& op = *places[place];
    for (const Value* result : op.results())
      if (isDear(result) && result->type() != Type::Ptr && isComputed(result))
        candidates_.push_back({place, result->index(), agreement.of(result)});
    if (op.is(Opcode::Loop) && std::ranges::any_of(op.results(), isComputed))
      candidates_.push_back({place, kTripCount, agreement.ofTripCount(op)});
  }
}

std::vector<Op*> SavedValues::placesIn(const Op& launch) const {
  std::vector<Op*> places;
  listPlaces(launch.region(), places);
  if (places.size() < numPlaces_) internalError("a copy of a launch has lost operations");
  return {places.end() - static_cast<ptrdiff_t>(numPlaces_), places.end()};
}

void SavedValues::chooseAround(Function& function, const std::function<void()>& reverse) {
  if (candidates_.empty()) return reverse();
  std::vector<Op*> replay = placesIn(*onlyLaunch(function));
  std::vector<size_t> numResults;
  std::ranges::transform(replay, std::back_inserter(numResults), &Op::numResults);
  reverse();

  std::unordered_set<const Op*> inReplay(replay.begin(), replay.end());
  if (collect(function.body(), [&](const Op& op) { return inReplay.contains(&op); }) != replay)
    internalError("the sweep has changed the replay");
  std::unordered_map<const Value*, const Candidate*> candidates;
  for (const Candidate& candidate : candidates_) {
    Op& op = *replay[candidate.place];
    if (candidate.result != kTripCount) {
      candidates[op.result(candidate.result)] = &candidate;
      continue;
    }
    for (size_t added = numResults[candidate.place]; added < op.numResults(); ++added)
      if (countsIterations({op, added})) candidates[op.result(added)] = &candidate;
  }
  choose(*analysis::launchAround(*replay.front()), candidates);
}

void SavedValues::choose(Op& launch, const std::unordered_map<const Value*, const Candidate*>& candidates) {
  Function& function = launch.function();
  removeUnneededWork(function, [&](const Op& other) { return &other == &launch; });
  SavingCosts costs;
  walk(launch.region(), [&](const Op& op) {
    for (const Value* result : op.results())
      if (auto found = candidates.find(result); found != candidates.end())
        costs[result] = costToSave(result->type(), found->second->sharedBy.group);
  });
  Cut cut = cutKernel(launch, analysis::PointsTo(function), costs);
  auto isWorthIt = [](const Op* spared) { return analysis::isOrHolds(*spared, isLoopOrCollective); };
  if (cut.saved.empty() || std::ranges::none_of(cut.spared, isWorthIt)) return;

  std::vector<std::pair<size_t, size_t>> homes;
  for (const Value* value : cut.saved) homes.push_back(assign(value, *candidates.at(value)));
  Values starts;
  for (const Array& array : arrays_)
    starts.push_back(residualParameter(function, *residuals_, array.residual, ir::Layout::of(array.type)));
  Builder host(launch);
  Value* isSaved = emitIsKept(host, starts[0]);
  // Emitted source would need another instance of the kernel for that.
  if (!request_->sparesExtents) isSaved = host.emit(Opcode::Specialize, {isSaved});

  for (size_t i = 0; i < homes.size(); ++i) {
    Value* computed = cut.saved[i];
    auto [array, number] = homes[i];
    Op& choice = Builder::after(*computed->op()).createIf(isSaved);
    Builder at = Builder::atEnd(choice.region(0));
    Value* loaded = loadAny(at, computed->type(), Layout(at, arrays_[array]).address(starts[array], number));
    Value* either = addIfResult(choice, loaded, loaded);
    either->name = computed->name;
    computed->replaceUsesWith(either);
    choice.region(1).yield().setOperand(0, computed);
  }
  skipIfSaved(cut.spared, isSaved);
}

std::pair<size_t, size_t> SavedValues::assign(const Value* value, const Candidate& candidate) {
  Type type = storedType(value->type());
  const ThreadGroup& group = candidate.sharedBy.group;
  auto array = std::ranges::find_if(arrays_, [&](const Array& a) { return a.type == type && a.group == group; });
  if (array == arrays_.end()) {
    array = arrays_.insert(array, {static_cast<unsigned>(residuals_->size()), type, group});
    residuals_->push_back({Residual::Values, "saved"});
  }
  array->values.push_back(candidate);
  return {array - arrays_.begin(), array->values.size() - 1};
}

void SavedValues::emitStores(Op& launch, std::vector<Demand>& demands) const {
  if (arrays_.empty()) return;
  std::vector<Op*> places = placesIn(launch);
  Builder host(launch);
  auto extent = [&](unsigned operand) { return Expr(host, launch.operand(operand)); };
  Expr blocks = extent(launch_operand::Grid) * extent(launch_operand::Grid + 1) * extent(launch_operand::Grid + 2);
  Expr isPossible = blocks > 0;
  // Emitted source can only estimate the size of the arguments, at some length. Items that warps share are too few for
  // that.
  Demand demand{.needsRoom = !request_->sparesExtents};
  Value* isSaved = nullptr;
  bool assumesWarps = false;
  for (const Array& array : arrays_) {
    Value* start = residualParameter(launch.function(), *residuals_, array.residual, ir::Layout::of(array.type));
    if (!isSaved) isSaved = emitIsKept(host, start);
    Expr items = Layout(host, array, &launch).itemsPerBlock();
    isPossible = isPossible & (items > 0) & (blocks <= INT32_MAX / items);
    demand.sizes.push_back({array.residual, blocks * items * byteSize(array.type)});
    demand.needsRoom |= array.group.size.axes == 0 && array.group.size.factor < kWarpSize;

    for (size_t number = 0; number < array.values.size(); ++number) {
      const auto& [place, result, sharedBy] = array.values[number];
      assumesWarps |= sharedBy.assumesWarps;
      Op& op = *places[place];
      Value* value = result == kTripCount ? rewrite::countIterations(op, array.type) : op.result(result);
      Builder after = Builder::after(op);
      Value* stores = sharedBy.isComputedByAll
                          ? after.emit(Opcode::And, {isSaved, Layout(after, array).isFirstOfGroup()})
                          : isSaved;
      after.ifThen(stores, [&](const Builder& at) {
        Value* stored = value->type() == Type::Bool ? at.resize(value, array.type, false) : value;
        at.store(Layout(at, array).address(start, number), stored).attributes.flags = flag::Carry;
      });
    }
  }
  if (assumesWarps)
    isPossible = isPossible & extent(launch_operand::Block).apply(Opcode::URem, kWarpSize).equals(0) &
                 (extent(launch_operand::Grid) <= kMostBlocksForWarps);
  demand.isPossible = host.emit(Opcode::And, {isPossible, host.boolean(true)});
  demands.push_back(std::move(demand));
}

void removeWorkForDerivatives(Function& forward) {
  removeUnneededWork(forward, [](const Op& launch) { return !collect(launch.region(), Opcode::Surrogate).empty(); });
}

}  // namespace unweave::autodiff
