// Jumps become regions by following the threads. At each point in the output, every thread is on its way to some block.
// The frontier lists those blocks, each with a flag that says whether this thread is one of those going there.
//
// A block is placed, once, as soon as every forward jump to it is in the frontier: directly if the frontier holds
// nothing else, and otherwise under an `if` on its flag. A branch is an `if` that goes on in each arm for as long as
// blocks can be placed, and then merges the two frontiers. So threads meet again at the first block that they have in
// common, and a flag is only tested where nesting alone cannot tell them apart:
//
//   if (a) { if (b) return; x; }        %stays = if %a { %s = if %b { yield false } else { x; yield true }; yield %s }
//   rest;                                        else { yield true }
//                                       if %stays { rest }
//
// A loop is a region in which only its own blocks are placed. The flag of its header says whether to go on, and the
// rest of its frontier is the frontier after it.
//
// An exit path (see ExitPaths.h) is placed as the first arm of the branch that leads to it, even inside a loop.
#include "frontend/lower/Structure.h"

#include <fmt/core.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Instructions.h>

#include "frontend/SourceLimits.h"
#include "frontend/lower/Lowering.h"
#include "frontend/normalize/ExitPaths.h"
#include "rewrite/build/Export.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using llvm::BasicBlock;

/// The control-flow graph, with its blocks numbered in an order that forward jumps respect.
class Graph {
 public:
  explicit Graph(llvm::Function& kernel) : dominators_(kernel), loops_(dominators_), exitPaths_(findExitPaths(kernel)) {
    addInPostOrder(kernel.getEntryBlock());
    std::ranges::reverse(blocks_);
    for (auto [number, block] : llvm::enumerate(blocks_)) numbers_[block] = number;
  }

  /// Stands for the end of the kernel.
  unsigned end() const { return blocks_.size(); }
  const BasicBlock& block(unsigned number) const { return *blocks_[number]; }
  unsigned numberOf(const BasicBlock* block) const { return numbers_.at(block); }
  bool isExitPath(unsigned number) const { return number != end() && exitPaths_.contains(blocks_[number]); }

  const llvm::Loop* loopStartingAt(unsigned number) const {
    return loops_.isLoopHeader(blocks_[number]) ? loops_.getLoopFor(blocks_[number]) : nullptr;
  }

  unsigned forwardJumpsTo(unsigned number) const {
    return llvm::count_if(llvm::predecessors(blocks_[number]),
                          [&](const BasicBlock* from) { return numbers_.lookup_or(from, end()) < number; });
  }

  /// Whether a block, or the loop that it starts, may stand directly in `loop`; null is the kernel's top level.
  bool belongsIn(unsigned number, const llvm::Loop* loop) const {
    if (number == end()) return false;
    const llvm::Loop* started = loopStartingAt(number);
    const llvm::Loop* home = started ? started->getParentLoop() : loops_.getLoopFor(blocks_[number]);
    return home == loop || (!home && isExitPath(number) && !exitPaths_.contains(loop->getHeader()));
  }

 private:
  void addInPostOrder(const BasicBlock& block) {
    if (!numbers_.try_emplace(&block).second) return;
    for (const BasicBlock* next : llvm::reverse(llvm::successors(&block))) addInPostOrder(*next);
    blocks_.push_back(&block);
  }

  llvm::DominatorTree dominators_;
  llvm::LoopInfo loops_;
  std::unordered_set<const BasicBlock*> exitPaths_;
  std::vector<const BasicBlock*> blocks_;
  llvm::DenseMap<const BasicBlock*, unsigned> numbers_;
};

/// The threads on their way to one block. The values may lie in regions that have ended.
struct Arrival {
  ir::Value* flag;
  ir::Values phis;  ///< The leaves of what they bring for the block's phis.
  unsigned jumps = 1;
};

/// By the number of the block.
using Frontier = std::map<unsigned, Arrival>;

struct Scope {
  ir::Region& region;
  const llvm::Loop* loop = nullptr;
  unsigned depth = 0;
};

class Structurer {
 public:
  Structurer(const Program& program, Lowering& lowering)
      : program_(program), lowering_(lowering), graph_(program.kernel()) {}

  void build(ir::Region& kernel) {
    Frontier left = advance({kernel}, {{0, {kernel.function().boolean(true)}}});
    if (!left.empty() && left.begin()->first != graph_.end())
      ir::internalError("a block has no place among the regions");
  }

 private:
  /// Places all the blocks that can be placed.
  Frontier advance(const Scope& scope, Frontier frontier) {
    while (true) {
      if (frontier.size() == 1) frontier.begin()->second.flag = scope.region.function().boolean(true);
      std::optional<unsigned> next = nextBlock(scope, frontier);
      if (!next) return frontier;
      Arrival arrival = std::move(frontier.extract(*next).mapped());
      if (frontier.empty()) {
        frontier = enter(scope, *next, arrival);
        continue;
      }
      Builder builder = builderAt(scope, graph_.block(*next).front());
      ir::Op& guard = builder.createIf(rewrite::visibleIn(scope.region, arrival.flag));
      Scope inside = armOf(scope, guard, 0);
      Frontier entered = advance(inside, enter(inside, *next, arrival));
      frontier = merge(guard, entered, advance(armOf(scope, guard, 1), frontier), frontier);
    }
  }

  std::optional<unsigned> nextBlock(const Scope& scope, const Frontier& frontier) const {
    for (const auto& [number, arrival] : frontier) {
      if (graph_.belongsIn(number, scope.loop) && arrival.jumps >= graph_.forwardJumpsTo(number)) return number;
    }
    return std::nullopt;
  }

  Frontier enter(const Scope& scope, unsigned number, const Arrival& arrival) {
    const llvm::Loop* loop = graph_.loopStartingAt(number);
    return loop ? placeLoop(scope, *loop, arrival.phis) : placeBlock(scope, graph_.block(number), arrival.phis);
  }

  Frontier placeLoop(const Scope& scope, const llvm::Loop& source, const ir::Values& initial) {
    const BasicBlock& header = *source.getHeader();
    Builder builder = Builder::atEnd(scope.region).at(program_.locationOf(source.getStartLoc().get()));
    if (!builder.location) builder.location = program_.locationOf(header.front());
    ir::Op& loop = builder.createLoop(builder.boolean(true));
    for (ir::Value* value : initial) ir::addCarried(loop, rewrite::visibleIn(scope.region, value));

    Scope body{loop.region(), &source, deeper(scope, loop)};
    Frontier after = advance(body, placeBlock(body, header, loop.region().arguments()));
    Arrival again = std::move(after.extract(graph_.numberOf(&header)).mapped());
    loop.region().yield().setOperand(0, rewrite::visibleIn(loop.region(), again.flag));
    for (auto [i, next] : llvm::enumerate(again.phis)) {
      ir::Carried{loop, i}.setNext(rewrite::visibleIn(loop.region(), next));
      loop.result(i)->name = loop.region().argument(i)->name;
    }
    return after;
  }

  Frontier placeBlock(const Scope& scope, const BasicBlock& block, const ir::Values& phis) {
    lowering_.definePhis(block, phis);
    const llvm::Instruction& last = *block.getTerminator();
    for (const llvm::Instruction& instruction : llvm::make_range(block.getFirstNonPHIIt(), last.getIterator()))
      lowering_.lower(instruction, builderAt(scope, instruction));

    Builder builder = builderAt(scope, last);
    if (last.getNumSuccessors() == 0) return {{graph_.end(), {builder.boolean(true)}}};
    const auto* jump = llvm::dyn_cast<llvm::BranchInst>(&last);
    if (!jump) ir::refuse(builder.location, "a computed goto is not supported", "use a switch");
    if (jump->isUnconditional()) return follow(block, *jump->getSuccessor(0), builder);

    ir::Value* condition = lowering_.valueOf(jump->getCondition(), builder);
    std::array arms{follow(block, *jump->getSuccessor(0), builder), follow(block, *jump->getSuccessor(1), builder)};
    if (urgency(scope, arms[1]) > urgency(scope, arms[0])) {
      std::swap(arms[0], arms[1]);
      condition = negate(builder, condition);
    }
    ir::Op& branch = builder.createIf(condition);
    for (unsigned arm : {0, 1}) arms[arm] = advance(armOf(scope, branch, arm), std::move(arms[arm]));
    return merge(branch, arms[0], arms[1], {});
  }

  /// An exit path goes first, and an arm with code before one without.
  int urgency(const Scope& scope, const Frontier& arm) const {
    return graph_.isExitPath(arm.begin()->first) ? 2 : nextBlock(scope, arm).has_value();
  }

  Frontier follow(const BasicBlock& from, const BasicBlock& to, const Builder& builder) {
    Arrival arrival{builder.boolean(true)};
    for (const llvm::PHINode& phi : to.phis())
      llvm::append_range(arrival.phis, lowering_.definitionOf(phi.getIncomingValueForBlock(&from), builder));
    return {{graph_.numberOf(&to), std::move(arrival)}};
  }

  /// The frontier after an `if`, from those of its arms. `skipped` is what its else arm started from, if it is a guard.
  Frontier merge(ir::Op& branch, const Frontier& ifTrue, const Frontier& ifFalse, const Frontier& skipped) {
    Builder before(branch);
    ir::Value* no = before.boolean(false);
    bool isFlat = branch.region(0).isEmpty() && branch.region(1).isEmpty();
    auto either = [&](ir::Value* a, ir::Value* b) {
      if (a == b || b->isUndefined()) return a;
      if (a->isUndefined()) return b;
      a = rewrite::visibleIn(branch.region(0), a);
      b = rewrite::visibleIn(branch.region(1), b);
      bool isCondition = a->type() == ir::Type::Bool && a->isConstant() && b->isConstant();
      return isFlat || isCondition ? choose(before, branch.operand(0), a, b) : ir::addIfResult(branch, a, b);
    };

    Frontier merged = ifTrue;
    for (auto& [number, arrival] : merged)
      if (!ifFalse.contains(number)) arrival.flag = either(arrival.flag, no);
    for (const auto& [number, other] : ifFalse) {
      auto [entry, isNew] = merged.insert({number, other});
      Arrival& arrival = entry->second;
      if (isNew) {
        // A flag from before a guard is already false in the threads that passed it.
        bool isUntouched =
            skipped.contains(number) && skipped.at(number).flag == other.flag && !other.flag->isLiteral();
        if (!isUntouched) arrival.flag = either(no, other.flag);
        continue;
      }
      arrival.flag = either(arrival.flag, other.flag);
      arrival.jumps += other.jumps;
      for (auto [mine, theirs] : llvm::zip(arrival.phis, other.phis)) mine = either(mine, theirs);
    }
    return merged;
  }

  Scope armOf(const Scope& scope, ir::Op& branch, unsigned arm) const {
    return {branch.region(arm), scope.loop, deeper(scope, branch)};
  }

  static unsigned deeper(const Scope& scope, const ir::Op& op) {
    if (scope.depth < limit::Nesting) return scope.depth + 1;
    ir::refuse(op.location, fmt::format("branches and loops are nested more than {} deep", limit::Nesting),
               "each `else if` and each early `return` nests what follows it; use a switch, a table or a loop");
  }

  Builder builderAt(const Scope& scope, const llvm::Instruction& instruction) const {
    return Builder::atEnd(scope.region).at(program_.locationOf(instruction));
  }

  const Program& program_;
  Lowering& lowering_;
  Graph graph_;
};

/// Erases each `exit` that no barrier or collective follows. Returns whether one is in the region or follows it.
bool dropIdleExits(const ir::Region& region, bool convergentFollows) {
  std::vector<ir::Op*> ops = region.ops();
  for (ir::Op* op : llvm::reverse(ops)) {
    if (op->is(ir::Opcode::Launch)) continue;
    convergentFollows |=
        ((op->is(ir::Opcode::Loop) ? deepTraits(*op) : op->info().traits) & ir::trait::Convergent) != 0;
    for (const auto& nested : llvm::reverse(op->regions()))
      convergentFollows = dropIdleExits(*nested, convergentFollows);
    if (op->is(ir::Opcode::Exit) && !convergentFollows) op->erase();
  }
  return convergentFollows;
}

}  // namespace

void structure(const Program& program, Lowering& lowering) {
  const llvm::Function& function = program.kernel();
  if (function.getInstructionCount() > limit::Operations) {
    ir::refuse(program.locationOf(function.front().front()),
               fmt::format("with its calls inlined, the entry has more than {} operations", limit::Operations),
               "write what repeats as a loop, or split the kernel");
  }
  Structurer(program, lowering).build(lowering.body());
  dropIdleExits(lowering.body(), false);
  rewrite::removeDeadValues(lowering.body());
}

Entry structure(const Program& program, const std::string& name, FunctionIds& functionIds) {
  KernelLowering lowering(program, name, functionIds);
  structure(program, lowering);
  return std::move(lowering).finish();
}

}  // namespace unweave::frontend
