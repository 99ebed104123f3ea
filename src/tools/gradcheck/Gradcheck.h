#pragma once

#include "driver/arguments/Call.h"
#include "tools/SourceText.h"
#include "unweave/Gradcheck.h"

namespace unweave::tools::gradcheck {

/// Everything runs on copies. It throws the public errors, and whatever a hand-written backward pass throws.
GradcheckReport run(const std::shared_ptr<const driver::CompiledEntry>& entry, const std::optional<LaunchShape>& shape,
                    const Arguments& arguments, const SourceText& source, const GradcheckOptions& options);

}  // namespace unweave::tools::gradcheck
