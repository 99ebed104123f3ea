#pragma once

#include "analysis/launch/Evaluator.h"

namespace unweave::analysis {

/// A race that the launch has whatever the data: a plain store, and an access to the same element by another thread
/// that nothing orders with it. It looks at one element for each store, so it may miss one that `check` finds.
std::optional<ir::Diagnostic> findRace(Evaluator& evaluator);

}  // namespace unweave::analysis
