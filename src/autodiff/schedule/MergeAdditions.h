#pragma once

#include "autodiff/kernel/SweepRecord.h"

namespace unweave::autodiff {

/// Leaves each addition to a gradient in global memory to the thread's last one to the same element, where that saves
/// work. It makes no new additions. One that can be left only if a test at launch holds moves to the second arm of a
/// branch on that test. It matches loops that count down only through the record.
void mergeAdditions(ir::Function& backward, const SweepRecord& record, bool isForGpu);

namespace schedule {

/// What an addition adds, before that is rounded to a half.
ir::Value* termOf(const ir::Op& addition);
void setTerm(ir::Op& addition, ir::Value* term);

/// A test in front of a launch that holds if all these do, and on which the kernel is specialised.
ir::Value* emitAllOf(ir::Op& launch, const ir::Values& tests);

}  // namespace schedule
}  // namespace unweave::autodiff
