// The state of the emitter: what each value of the IR has become, and which lanes of the gang are active.
//
// Code runs only while at least one lane is active. So an address that is uniform is one that some thread asked for,
// and can be accessed without a mask.
#pragma once

#include <unordered_map>

#include "cpu/emit/LlvmBuilder.h"
#include "cpu/plan/LoweredKernel.h"
#include "cpu/run/Frame.h"

namespace unweave::cpu {

/// Memory of which each gang has its own.
struct Slot {
  uint64_t offset;
  uint64_t stride;
};

/// A vector in memory, where a lane can be chosen at run time. A scalar stands for itself in every lane.
struct LaneArray {
  Term term;
  Term memory;
  /// Where the vector is longer than the gang: how many consecutive elements each lane has.
  unsigned fields = 1;

  Term address(Term lane) const { return memory + lane.resize(ir::Type::I64, false) * (fields * byteSize(term.type)); }
  Term operator[](Term lane) const {
    return memory ? term.code->load(term.type, address(lane), fields == 1 ? 0 : fields) : term;
  }
  Term whole() const { return term.code->load(term.type, memory, term.lanes); }
};

/// Combines the two halves of a vector until it is no longer than `lanes`.
Term fold(ir::Opcode opcode, Term vector, unsigned lanes);
/// Whether any lane of a Bool is true, and whether all are. A scalar stays as it is.
Term any(Term mask);
Term all(Term mask);

/// Emits a loop from 0 up to `count`, which is positive.
void countTo(Term count, const std::function<void(Term)>& body);

class Gang {
 public:
  /// A gang that stands in for part of a `wider` one reports to that.
  Gang(LlvmBuilder& code, const LoweredKernel& kernel, bool polls, const Gang* wider = nullptr);

  /// Starts on the gang with this number in one of the blocks that run together, with all its threads active and only
  /// the block's values defined.
  void enter(Term block, Term index);
  Term firstThread() const { return index_ * lanes; }
  Term index() const { return index_; }
  Term block() const { return block_; }

  LanePattern pattern(const ir::Value* value) const { return kernel.patterns->of(value); }
  bool isDefined(const ir::Value* value) const;
  /// A linear value is held as its lane 0, and any other as a vector.
  Term held(const ir::Value* value) const;
  /// A scalar if it is uniform, and otherwise a vector.
  Term operator[](const ir::Value* value) const;
  Term vector(const ir::Value* value) const { return (*this)[value].broadcast(lanes); }
  /// `source` as `target` is held, where the one flows into the other.
  Term heldAs(const ir::Value* target, const ir::Value* source) const;
  /// Zero, as `value` is held.
  Term zeroFor(const ir::Value* value) const;
  void define(const ir::Value* value, Term term);
  /// For a value that is the same in every gang.
  void defineForBlock(const ir::Value* value, Term term) { blockValues_[value] = term; }

  Term isFull() const { return all(mask); }
  /// Whether the worker has to itself all the buffers that `ops` only add to.
  Term ownsSums(const std::vector<const ir::Op*>& ops) const;
  Term ownsBuffer(unsigned parameter) const;
  /// Emits `body` for a gang that is known to be full, and to own its sums.
  void withAllLanes(const LlvmBuilder::Body& body);
  /// Emits `body` as what is left beside such a version, and so is not worth versions of its own.
  void asRemainder(const LlvmBuilder::Body& body);
  bool isRemainder() const { return isRemainder_; }
  Term maskFromBits(Term bits) const;
  Term firstActiveLane() const { return trailingZeros(mask.toBits()); }
  /// Emits a loop over the active lanes, in order.
  void forEachLane(const std::function<void(Term lane)>& body) const;
  /// The same, but the lowest and the highest take turns, so that neighbours are further apart in time.
  void forEachLaneFromBothEnds(const std::function<void(Term lane)>& body) const;

  /// The memory is used again after the next releaseScratch.
  LaneArray spill(Term term);
  void releaseScratch() { scratchInUse_ = 0; }

  Slot reserve(uint64_t bytes);
  Term address(Slot slot) const;
  /// The address of this gang's part of a `local`, or of its TapeCursor.
  Term addressOfLocal(const ir::Op& local);
  Term addressOfTape(const ir::Op& tape);

  /// A member of the Frame that stays as it is while a block runs.
  Term frameField(ir::Type type, size_t offset) const { return code.loadConstant(type, code.argument() + offset); }
  /// How the worker is told of an operation that prints or fails.
  Term numberOf(const ir::Op& op) const;
  /// Ends the block, blaming the first active lane.
  void fail(const ir::Op& op);
  /// Emits an iteration of `loop` until it returns false. Now and then it asks the worker whether to stop.
  void repeat(const ir::Op& loop, const std::function<Term()>& iteration) const;
  /// The block runs on if an active lane has met a NaN, since a branch would get in the way of the code around it.
  void noteNan(Term isNan) const;
  Term hasMetNan() const { return any(nans_.get()); }

  LlvmBuilder& code;
  const LoweredKernel& kernel;
  const unsigned lanes;
  const bool polls;
  Term mask;
  FrameNeeds needs;

 private:
  const std::vector<ir::Op*>& reported_;
  Term index_, block_;
  bool isRemainder_ = false, ownsSums_ = false;
  /// Without barriers one gang ends before the next begins, and they use the same memory.
  unsigned copies_;
  Term copy_;
  Term storage_, tapes_;
  Variable nans_;
  std::unordered_map<const ir::Value*, Term> values_, blockValues_;
  std::unordered_map<const ir::Op*, Slot> locals_;
  std::unordered_map<const ir::Op*, unsigned> firstTape_;
  std::unordered_map<unsigned, Term> ownedBuffers_;
  std::vector<Term> scratch_;
  size_t scratchInUse_ = 0;
};

}  // namespace unweave::cpu
