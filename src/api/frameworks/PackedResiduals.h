// A framework keeps a call's computed residuals in one array of bytes, whose size it must know before the call runs.
// That size is a guess, so the call and its gradient each work out whether it is the right one.
#pragma once

#include "driver/execute/Residuals.h"

namespace unweave::frameworks {

/// For a call whose arrays have no contents. 0 if nothing is to be kept.
size_t bytesToPack(const driver::ReversePrograms& programs, const driver::Call& call, std::optional<int64_t> budget);

/// Where in the array the forward program is to put each residual. Nothing if the entry must run in its place.
std::optional<driver::Residuals> packResiduals(const driver::ReversePrograms& programs, const driver::Call& call,
                                               const Array& array);

/// Where they are, for the backward program. They are all empty if the forward program did not run.
driver::Residuals unpackResiduals(const driver::ReversePrograms& programs, const driver::Call& call,
                                  const Array& array);

}  // namespace unweave::frameworks
