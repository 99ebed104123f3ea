#pragma once

#include "autodiff/stencil/Box.h"

namespace unweave::autodiff::stencil {

/// Guesses, for each addition to one buffer, how far it is to the thread that could best make it instead: all that go
/// to one address should end up in one thread. Returns nothing unless they are a stencil around `thread`.
std::optional<std::vector<Offset>> guessOffsets(const std::vector<ir::Op*>& additions, const ir::Values& thread);

}  // namespace unweave::autodiff::stencil
