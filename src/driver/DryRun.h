#pragma once

#include "driver/HostProgram.h"

namespace unweave::driver {

/// Whether the program's host code would run without a launch error. It launches and writes nothing, so the program
/// must neither print nor read what it has written.
bool passesDryRun(const HostProgram& program, std::span<const runtime::Argument> arguments,
                  const runtime::Device& device);

}  // namespace unweave::driver
