#pragma once

#include <string>

namespace unweave::runtime {

/// The linker's hashes of the running code of unweave and of the compilers that it is linked to. It changes with every
/// change to them. It is empty if the linker left none.
const std::string& buildId();

}  // namespace unweave::runtime
