#pragma once

#include "driver/Call.h"
#include "transform/Widen.h"

namespace unweave::driver::gradcheck {

/// Widens a prepared function, with the floats that it moves as integers as far as those can be followed.
transform::Widened widenEntry(const ir::Function& prepared);

/// A call of a widened function on widened copies of another call's arguments and global variables. The function must
/// come from that call's prepared one. Its parameters keep their indices, and lose their names.
Call widenCall(const Call& call, const std::optional<LaunchShape>& shape, transform::Widened widened);

}  // namespace unweave::driver::gradcheck
