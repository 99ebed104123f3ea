#pragma once

#include <memory>

#include "ir/IR.h"
#include "runtime/Launch.h"

namespace unweave::check {

/// The backend that defines what the IR means. An access outside its array is a launch error that names it.
std::unique_ptr<runtime::Executable> interpret(std::unique_ptr<ir::Function> kernel);

}  // namespace unweave::check
