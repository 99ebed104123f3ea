#pragma once

#include "autodiff/kinks/Probe.h"

namespace unweave::autodiff {

/// Whether a float in memory may jump at a comparison's tie, because the comparison also decides an index, an address,
/// a branch or some other value that goes with the winner.
bool decidesMore(const Tie& tie, const Numbering& numbering, const analysis::PointsTo& pointsTo);

/// The shuffle, if the switch is between a value and the same value of another lane.
const ir::Op* exchangeOf(const Switch& at);

}  // namespace unweave::autodiff
