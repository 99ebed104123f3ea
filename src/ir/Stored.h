#pragma once

#include "ir/Type.h"

namespace unweave::ir {

/// The type in which a value is kept in memory, which has no Bool.
inline Type storedType(Type type) { return type == Type::Bool ? Type::I8 : type; }

}  // namespace unweave::ir
