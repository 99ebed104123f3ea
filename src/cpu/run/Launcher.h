// Spreads the blocks of a launch over the workers.
#pragma once

#include "cpu/plan/LoweredKernel.h"
#include "cpu/run/Frame.h"

namespace unweave::cpu {

struct Schedule {
  unsigned workers = 1;
  /// The buffers of which every worker but the first adds to a copy.
  std::vector<SummedBuffer> copied;
  /// Whether each worker has its own share of the blocks. Otherwise it takes the next few whenever it is free.
  bool hasFixedShares = false;
};
Schedule scheduleFor(const LoweredKernel& kernel, const runtime::LaunchRecord& record);

void launchBlocks(const LoweredKernel& kernel, BlockFunction runBlock, FrameNeeds needs,
                  const runtime::LaunchRecord& record);

}  // namespace unweave::cpu
