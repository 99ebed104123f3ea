#pragma once

#include "driver/execute/HostProgram.h"

namespace unweave::driver {

/// Whether the program's host code would run without a launch error. Unless `allowsBoundsChecks`, its launches must
/// also need none on the CPU. It launches and writes nothing, so the program must not read what it has written.
bool passesDryRun(const HostProgram& program, std::span<const runtime::Argument> arguments,
                  const runtime::Device& device, bool allowsBoundsChecks);

/// Runs a program that launches nothing, without touching its buffers. Returns false if it has to read one.
bool runsWithoutBuffers(const HostProgram& program, std::span<const runtime::Argument> arguments,
                        const runtime::Device& device);

/// Refuses a program with a launch whose threads race whatever the data. It looks as far ahead as it can without
/// touching memory, and returns a launcher that examines the rest as they come.
Launcher refuseRaces(const HostProgram& program, std::span<const runtime::Argument> arguments,
                     const runtime::Device& device, const Launcher& launcher);

}  // namespace unweave::driver
