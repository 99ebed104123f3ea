#include "check/hazards/Checker.h"

#include <algorithm>
#include <map>

#include "analysis/memory/PointsTo.h"
#include "check/hazards/Taint.h"
#include "check/interpreter/Machine.h"
#include "ir/Builder.h"

namespace unweave::check {
namespace {

using enum ir::Opcode;
using Cause = TaintSources::Cause;

/// A loop whose accesses are skipped may never find what it is looking for.
constexpr uint64_t kMostFaults = 1 << 24;

void addLoadsBehind(const ir::Value* value, std::unordered_set<const ir::Value*>& found) {
  if (value->isLiteral() || !found.insert(value).second) return;
  if (value->definedBy(Bitcast)) addLoadsBehind(value->op()->operand(0), found);
  if (ir::Op* loop = value->isArgument() ? value->region()->parentOp() : nullptr)
    addLoadsBehind(ir::Carried{*loop, value->index()}.initial(), found);
}

/// The values that a compare-and-swap takes as its guess. A load of one may be out of date and do no harm.
std::unordered_set<const ir::Value*> findGuesses(const ir::Function& kernel) {
  std::unordered_set<const ir::Value*> found;
  for (const ir::Op* swap : ir::collect(kernel.body(), AtomicCas)) addLoadsBehind(swap->operand(1), found);
  return found;
}

/// A read of any other buffer cannot race, so it is not recorded.
std::vector<runtime::Buffer> writtenBuffers(std::span<const analysis::BufferEffects> effects,
                                            const runtime::LaunchRecord& launch) {
  std::vector<runtime::Buffer> written(launch.reachable.begin(), launch.reachable.end());
  for (size_t i = 0; i < std::min(effects.size(), launch.arguments.size()); ++i)
    if (effects[i].isWritten) written.push_back(launch.arguments[i].buffer);
  return written;
}

/// Tells the threads that skip a barrier from those that return instead, which may become clear only later.
class Attendance {
 public:
  Attendance(size_t threadCount, Report& report) : threads_(threadCount), report_(report) {}

  void arrive(const ir::Op& barrier, Threads present) {
    for (Thread thread : present) blameIfAbsent(thread, &barrier);
    auto next = present.begin();
    for (size_t thread = 0; thread < threads_.size(); ++thread) {
      State& state = threads_[thread];
      if (next != present.end() && *next == thread)
        ++next;
      else if (!state.hasExited && !state.missed)
        state = {&barrier, present.front()};
    }
  }

  void exit(Threads leaving) {
    for (Thread thread : leaving) threads_[thread] = {.hasExited = true};
  }

  void endBlock() {
    for (size_t thread = 0; thread < threads_.size(); ++thread) blameIfAbsent(thread, nullptr);
    std::ranges::fill(threads_, State{});
    hasDiverged_ = false;
  }

 private:
  struct State {
    const ir::Op* missed = nullptr;
    Thread waiting = 0;
    bool hasExited = false;
  };

  void blameIfAbsent(Thread thread, const ir::Op* instead) {
    const State& state = threads_[thread];
    if (!state.missed || hasDiverged_) return;
    report_.divergentBarrier(*state.missed, state.waiting, thread, instead);
    hasDiverged_ = true;  // what follows in this block is a consequence
  }

  std::vector<State> threads_;
  Report& report_;
  bool hasDiverged_ = false;
};

class Checker final : public Observer {
 public:
  Checker(const runtime::LaunchRecord& launch, Inspection& inspection,
          const std::unordered_set<const ir::Value*>& guesses, std::vector<runtime::Buffer> written)
      : inspection_(inspection),
        report_(launch, inspection.findings),
        guesses_(guesses),
        written_(std::move(written)),
        attendance_(volumeOf(launch.block), report_),
        ordering_(volumeOf(launch.block)),
        lastWrite_(volumeOf(launch.block)),
        blockCount_(volumeOf(launch.grid)) {}

  Heap& heap() override { return inspection_.heap; }
  bool watchesNumbers() const override { return inspection_.seeksNonFinite; }

  void beginBlock(uint64_t block) override {
    block_ = block;
    report_.beginBlock(block);
    ordering_.beginBlock(block);
    shared_.clear();
    sharedLifetimes_.clear();
    taints_.clear();
  }

  void endBlock() override {
    attendance_.endBlock();
    if (inspection_.onProgress) inspection_.onProgress(block_ + 1, blockCount_);
  }

  Taint accesses(const Access& access, bool changes, bool isExclusive) override {
    bool isShared = access.array->space == Space::Shared;
    if (!isShared && access.op.is(Load) && !mayBeWritten(access)) return trackInitialization(access);
    manner::Set manner = isExclusive ? manner::Writes : mannerOf(access);
    if (access.op.hasFlag(ir::flag::BlockScope)) manner |= manner::BlockScope;
    bool synchronises = (manner & (manner::Atomic | manner::Volatile)) && !ir::isFloat(accessedType(access.op));
    if (synchronises && access.op.loads() && !access.op.result()->isUnused())
      ordering_.acquire(access.thread, access.address);
    for (const Rival& rival : (isShared ? shared_ : global_).add(access, manner, changes))
      report_.race(access, rival, blockFence_);
    if (synchronises && (manner & manner::Atomic)) ordering_.release(access.thread, access.address);
    if (access.op.is(Store)) lastWrite_[access.thread] = ordering_.now(access.thread).time;
    return trackInitialization(access);
  }

  void leaves(Taint taint, const Access& store) override {
    Lifetime* target = lifetimeOf(*store.array);
    if (store.op.hasFlag(ir::flag::Carry) && !taints_.isAboutNumber(taint)) {
      if (target) target->setWritten(store.address, store.size, false);
      return;
    }
    bool isCopy = store.op.operand(1)->definedBy(Load) && taints_.isAboutUnwritten(taint);
    if (!isCopy || !target || !target->allocatedAt) return dependsOn(taint, store.op);
    target->setWritten(store.address, store.size, false);
    target->spoiledAt = store.op.location;
  }

  void faults(Fault fault, const Access& access) override {
    report_.fault(fault, access);
    if (++faultCount_ == kMostFaults) throw ir::Error(ir::ErrorKind::Launch, "too many bad accesses");
  }

  void reaches(const ir::Op& op, Threads threads) override {
    if (op.is(Fence)) {
      bool isForBlock = op.hasFlag(ir::flag::BlockScope);
      if (isForBlock) blockFence_ = &op;
      return ordering_.fence(threads, isForBlock ? Scope::Block : Scope::Device);
    }
    if (op.is(Exit)) return attendance_.exit(threads);
    attendance_.arrive(op, threads);
    ordering_.barrier();
    shared_.clear();
  }

  void reachesWarpBarrier(unsigned warp, Lanes lanes) override { ordering_.warpBarrier(warp, lanes); }

  void isUnnamed(const Arrival& arrival) override { report_.unnamedLane(arrival); }
  void strays(const Arrival& waiting, const Arrival& instead) override { report_.strayLane(waiting, instead); }

  Taint isUndefined(const ir::Op& op, Thread thread) override { return taints_.about({Cause::Contract, &op, thread}); }

  Taint missesLane(const ir::Op& shuffle, Thread reader, unsigned lane) override {
    return taints_.about({Cause::AbsentLane, &shuffle, reader, lane});
  }

  Taint computes(const ir::Op& op, Thread thread, std::span<const Cell> operands, const Cell& result) override {
    return op.is(Select) ? result.taint : taints_.aboutNumber(op, thread, operands, result);
  }

  void dependsOn(Taint taint, const ir::Op& user) override { taints_.blame(taint, user); }

 private:
  bool mayBeWritten(const Access& access) const {
    return std::ranges::any_of(written_, [&](const runtime::Buffer& buffer) {
      auto start = reinterpret_cast<uint64_t>(buffer.data);
      return access.address < start + buffer.bytes && start < access.address + access.size;
    });
  }

  manner::Set mannerOf(const Access& access) const {
    using namespace manner;
    const ir::Op& op = access.op;
    bool isVolatile = op.hasFlag(ir::flag::Volatile);
    if (op.isAtomic()) return Writes | Atomic;
    if (op.is(Load)) return isVolatile || guesses_.contains(op.result()) ? Volatile : 0;
    if (!isVolatile) return Writes | HoldsValue;
    // A volatile integer that is stored just after a fence is a flag for another thread.
    bool isFlag =
        ir::isInteger(op.operand(1)->type()) && ordering_.lastFence(access.thread) > lastWrite_[access.thread];
    return isFlag ? Writes | Atomic : Writes | HoldsValue | Volatile;
  }

  Lifetime* lifetimeOf(const Array& array) {
    return array.space == Space::Shared ? &sharedLifetimes_.try_emplace(&array, array.buffer, false).first->second
                                        : array.lifetime;
  }

  Taint trackInitialization(const Access& access) {
    Lifetime* memory = lifetimeOf(*access.array);
    if (!memory) return 0;
    bool readsUnwritten = access.op.loads() && memory->firstUnwritten(access.address, access.size);
    if (access.op.stores()) memory->setWritten(access.address, access.size, true);
    if (!readsUnwritten) return 0;
    return taints_.about({Cause::Unwritten, &access.op, access.thread, access.address, access.array});
  }

  Inspection& inspection_;
  Report report_;
  TaintSources taints_{report_};
  const std::unordered_set<const ir::Value*>& guesses_;
  std::vector<runtime::Buffer> written_;
  Attendance attendance_;
  Ordering ordering_;
  History global_{ordering_};
  History shared_{ordering_};  ///< Since the last barrier.
  std::vector<Time> lastWrite_;
  std::map<const Array*, Lifetime> sharedLifetimes_;
  const ir::Op* blockFence_ = nullptr;  ///< The last fence of block scope.
  uint64_t blockCount_;
  uint64_t block_ = 0;
  uint64_t faultCount_ = 0;
};

}  // namespace

KernelChecker::KernelChecker(const ir::Function& kernel)
    : bytecode_(kernel), effects_(analysis::bufferEffects(kernel)), guesses_(findGuesses(kernel)) {}

void KernelChecker::check(const runtime::LaunchRecord& launch, Inspection& inspection) const {
  Checker checker(launch, inspection, guesses_, writtenBuffers(effects_, launch));
  run(bytecode_, launch, &checker);
}

}  // namespace unweave::check
