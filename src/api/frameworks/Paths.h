#pragma once

#include "driver/compile/CompiledEntry.h"
#include "unweave/detail/Operation.h"

namespace unweave::driver {

/// Null if the path leads to nothing.
const Parameter* parameterAt(const Signature& signature, const detail::Path& path);

/// The one pointer at or below a parameter, which an array given for that is bound to. Null if there is none.
const Parameter* pointerOf(const Parameter& parameter);

/// Puts a value among the arguments, and makes the sequences and records on the way to it.
void place(Arguments& arguments, const detail::Path& path, Value value);

}  // namespace unweave::driver
