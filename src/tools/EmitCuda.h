#pragma once

#include "driver/compile/CompiledEntry.h"
#include "unweave/Entry.h"

namespace unweave::tools {

std::string emitCuda(const std::shared_ptr<const driver::CompiledEntry>& entry, const EmitOptions& options);

}  // namespace unweave::tools
