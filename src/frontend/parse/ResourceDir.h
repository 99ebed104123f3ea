#pragma once

#include <string>

namespace unweave::frontend {

/// The folder whose `include` holds Clang's own headers: the one that was installed beside this code, or else that of
/// the Clang that it was built with.
const std::string& resourceDir();

}  // namespace unweave::frontend
