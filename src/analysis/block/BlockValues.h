#pragma once

#include "analysis/block/Stretches.h"

namespace unweave::analysis {

/// Evaluates the integers of a kernel for every thread of a block, as far as they follow from the thread's index and
/// constants. Loops within a stretch are followed iteration by iteration. The kernel must have a block shape.
class BlockValues {
 public:
  /// An entry for each thread, which is empty if the value depends on anything else.
  using Column = std::vector<std::optional<ir::Bits>>;
  /// One iteration of each loop around a place.
  struct Frame;

  /// One time that a region may run in its stretch.
  struct Visit {
    Frame* frame;
    const Column* isPresent;
    bool mayRepeat;  ///< It stands for all the iterations of a loop of unknown length.
  };

  BlockValues(const ir::Function& kernel, const Stretches& stretches);
  ~BlockValues();

  unsigned threads() const { return unknown_.size(); }
  const std::vector<Visit>& visitsOf(const ir::Region& region);
  /// The value must be visible where the frame is.
  const Column& of(const ir::Value* value, Frame& frame);
  bool isUnknownInAll(const Column& column) const { return &column == &unknown_; }

 private:
  Column compute(const ir::Value* value, Frame& frame);
  Column ofArithmetic(const ir::Op& op, Frame& frame);
  Column ofChoice(const ir::Value* condition, const ir::Values& choices, Frame& frame);
  Column ofLoopResult(const ir::Op& loop, unsigned index, Frame& frame);
  Column ofMaximum(const ir::Op& op, Frame& frame);
  const Column& presenceIn(const ir::Region& region, Frame& frame);
  const std::vector<Frame*>& iterationsOf(const ir::Op& loop, Frame& outer);
  Frame& addFrame(const ir::Op* loop, Frame* outer);

  const Stretches& stretches_;
  std::array<unsigned, 3> shape_;
  Column unknown_, everyone_;
  std::vector<std::unique_ptr<Frame>> frames_;
  std::unordered_map<const ir::Region*, std::vector<Visit>> visits_;
  unsigned depth_ = 0;
  size_t work_ = 0;
};

}  // namespace unweave::analysis
