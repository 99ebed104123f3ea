#pragma once

#include "driver/Call.h"
#include "driver/SourceText.h"
#include "unweave/Gradcheck.h"

namespace unweave::driver::gradcheck {

/// Everything runs on copies. It throws the public errors, and whatever a hand-written backward pass throws.
GradcheckReport run(const std::shared_ptr<const CompiledEntry>& entry, const std::optional<LaunchShape>& shape,
                    const Arguments& arguments, const SourceText& source, const GradcheckOptions& options);

}  // namespace unweave::driver::gradcheck
