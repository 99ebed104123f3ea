#pragma once

#include "unweave/Gradcheck.h"

namespace unweave::tools::gradcheck {

/// Counts an error, and keeps it if it is among the worst. The element is named only then.
void countError(Comparison& comparison, double got, double expected, const std::function<std::string()>& element);

}  // namespace unweave::tools::gradcheck
