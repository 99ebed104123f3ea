#pragma once

#include "driver/arguments/Signature.h"
#include "unweave/detail/Operation.h"

namespace unweave::frameworks {

/// Null if the path leads to nothing.
const driver::Parameter* parameterAt(const driver::Signature& signature, const detail::Path& path);

/// Puts a value among the arguments, and makes the sequences and records on the way to it.
void place(Arguments& arguments, const detail::Path& path, Value value);

}  // namespace unweave::frameworks
