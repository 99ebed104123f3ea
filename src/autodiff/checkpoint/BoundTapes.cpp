// A record is not kept but made again: where the sweep would pop it, it runs a copy of that iteration, cut down to what
// the records depend on. The state at the start of the iteration comes from a stack of checkpoints:
//
//   save state in slot 0                        for iteration = count - 1 down to 0:
//   loop { state = body(state) }                  k, state = the checkpoint on top
//                                                 while k < iteration:
//                                                   advance k and state to the next stop; short of the goal, save them
//                                                 record = body(state)
//                                                 sweep the iteration
//                                                 if the checkpoint on top is of this iteration, drop it
//
// The stops follow Griewank's binomial schedule: with s slots, C(s + t, t) iterations run at most t more times each.
// They depend on the mirror's counter alone, so threads that went through an iteration together do so again, and meet
// in its barriers and shuffles. The copy that makes a record holds the inner loops, which are then treated in the same
// way. A loop with no state but its counters needs no checkpoints, and a short one keeps all its records in an array.
//
// The state includes the memory that the loop reads and that it, or later code, overwrites. An element at a fixed
// address is saved as a value is. A local array is copied whole, and so is a shared one if the block is together.
// Anything else has an UndoLog, with a level for each checkpoint. Writes that come after the loop are logged too, and
// rolled back at the mirror image of their place, where the barriers of the sweep order them as they were ordered.
// As an undo log is dear, a loop that merely updates each element once is run again without its writes.
#include "autodiff/checkpoint/BoundTapes.h"

#include <algorithm>

#include "autodiff/checkpoint/InPlace.h"
#include "autodiff/checkpoint/Records.h"
#include "autodiff/checkpoint/Revolve.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::autodiff {

using namespace ir;
using namespace checkpoint;

namespace {

class LaunchRewriter {
 public:
  LaunchRewriter(Op& launch, const std::vector<InPlaceUpdate>& updates, unsigned checkpoints)
      : launch_(launch),
        checkpoints_(checkpoints),
        pointsTo_(launch.function()),
        kernel_(findTapedLoops(launch, pointsTo_, updates)),
        storage_(launch),
        undoLogs_(storage_, pointsTo_, kernel_.writes) {}

  void rewrite() {
    std::vector<Op*> loads = collect(launch_.region(), [&](const Op& op) {
      auto repeatsIt = [&](const TapedLoop& taped) { return taped.rerun.ops.contains(&op); };
      return op.is(Opcode::Load) && std::ranges::any_of(kernel_.loops, repeatsIt);
    });
    supply(launch_.region(), kernel_.loops, IterationCopy(launch_.function()), {});
    undoLogs_.markReads(loads);
    for (Opcode opcode : {Opcode::Push, Opcode::Tape})
      for (Op* op : collect(launch_.region(), opcode)) op->erase();
  }

 private:
  /// Supplies the mirrors of the loops in one run of `unit`, which is the kernel or the body of a loop.
  void supply(const Region& unit, const std::vector<TapedLoop>& loops, const IterationCopy& run,
              const UndoLogLevels::Levels& levels) {
    std::vector<const TapedLoop*> rerun;
    for (const TapedLoop& taped : loops) {
      if (prefersRecords(taped)) {
        keepRecords(taped, run, storage_);
      } else {
        remakeRecords(taped, run);
        rerun.push_back(&taped);
      }
    }
    undoLogs_.noteWrites(unit, run, levels, rerun);
  }

  bool prefersRecords(const TapedLoop& taped) const {
    const Rerun& rerun = taped.rerun;
    bool needsStorage = rerun.hasState() || !rerun.copied.empty() || !rerun.logged.empty();
    return needsStorage && recordsFit(taped, checkpoints_ != 0 ? checkpoints_ : kBytesPerLoop);
  }

  void remakeRecords(const TapedLoop& taped, const IterationCopy& run) {
    State state = revolve(taped, run, storage_, undoLogs_, checkpoints_);
    IterationCopy last(run, taped, Builder::atStart(taped.mirror.turn().region(0)), taped.mirror.iteration(),
                       state.carried);
    Values record;
    for (const Value* value : taped.record()) record.push_back(last[taped.pushed(value)]);
    if (taped.pop) taped.pop->replaceWith(record);
    supply(taped.loop->region(), taped.inner, last, state.levels);
  }

  Op& launch_;
  unsigned checkpoints_;
  analysis::PointsTo pointsTo_;
  TapedKernel kernel_;
  Storage storage_;
  UndoLogLevels undoLogs_;
};

/// A copy of a loop keeps its barriers where it has lost the work between them, and the copying of arrays adds more.
void dropRepeatedBarriers(const Function& function) {
  for (Op* barrier : collect(function.body(), Opcode::Barrier)) {
    const Op* previous = barrier->previous();
    while (previous && previous->isPure()) previous = previous->previous();
    if (previous && previous->is(Opcode::Barrier)) barrier->erase();
  }
}

}  // namespace

void boundTapes(Function& host, unsigned checkpoints) {
  rewrite::removeDeadCode(host);
  for (Op* launch : collect(host.body(), Opcode::Launch)) {
    Versions versions = versionOnInPlaceUpdates(*launch);
    LaunchRewriter(*launch, versions.updates, checkpoints).rewrite();
    if (versions.fallback) LaunchRewriter(*versions.fallback, {}, checkpoints).rewrite();
  }
  rewrite::removeDeadCode(host);
  dropRepeatedBarriers(host);
}

}  // namespace unweave::autodiff
