#pragma once

#include "autodiff/checkpoint/IterationCopy.h"
#include "autodiff/checkpoint/Storage.h"

namespace unweave::autodiff::checkpoint {

/// Whether all the records of a loop, and of the loops in it, fit in local memory. None may exceed `mostTrips`.
bool recordsFit(const TapedLoop& taped, unsigned mostTrips);

/// Has one run of such a loop store its records in arrays, and the mirror load them.
void keepRecords(const TapedLoop& taped, const IterationCopy& run, const Storage& storage);

}  // namespace unweave::autodiff::checkpoint
