#pragma once

#include "driver/execute/HostProgram.h"

namespace unweave::driver {

/// Whether the program's host code would run without a launch error, and on the CPU its launches need no bounds
/// checks. It launches and writes nothing, so the program must not read what it has written.
bool passesDryRun(const HostProgram& program, std::span<const runtime::Argument> arguments,
                  const runtime::Device& device);

/// Refuses a program with a launch whose threads race whatever the data. It looks as far ahead as it can without
/// touching memory, and returns a launcher that examines the rest as they come.
Launcher refuseRaces(const HostProgram& program, std::span<const runtime::Argument> arguments,
                     const runtime::Device& device, const Launcher& launcher);

}  // namespace unweave::driver
