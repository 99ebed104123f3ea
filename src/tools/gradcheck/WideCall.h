#pragma once

#include "driver/arguments/Call.h"
#include "transform/prepare/PromoteToDouble.h"

namespace unweave::tools::gradcheck {

/// Widens a prepared function, with the floats that it moves as integers as far as those can be followed.
transform::Promoted widenEntry(const ir::Function& prepared);

/// A call of a widened function on widened copies of another call's arguments and global variables. The function must
/// come from that call's prepared one. Its parameters keep their indices, and lose their names.
driver::Call widenCall(const driver::Call& call, const std::optional<LaunchShape>& shape, transform::Promoted widened);

}  // namespace unweave::tools::gradcheck
