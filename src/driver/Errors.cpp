#include "driver/Errors.h"

#include <fmt/ranges.h>

#include "runtime/Interrupt.h"
#include "unweave/Error.h"

namespace unweave::driver {
namespace {

std::string withHelp(const std::string& cause, const std::string& remedy) {
  return remedy.empty() ? cause : cause + "\nhelp: " + remedy;
}

}  // namespace

void argumentError(const std::string& cause, const std::string& remedy) {
  throw ir::Error(ir::ErrorKind::Argument, withHelp(cause, remedy));
}

void launchError(const std::string& cause, const std::string& remedy) {
  throw ir::Error(ir::ErrorKind::Launch, withHelp(cause, remedy));
}

std::string listed(const std::vector<std::string>& items) {
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

void rethrowAsPublicError() {
  try {
    throw;
  } catch (const ir::Error& error) {
    switch (error.kind()) {
      case ir::ErrorKind::Compile: throw CompileError(error.what());
      case ir::ErrorKind::Argument: throw ArgumentError(error.what());
      case ir::ErrorKind::Launch: throw LaunchError(error.what());
      default: throw InternalError(error.what());
    }
  } catch (const runtime::Interruption& interruption) {
    throw Interrupted(interruption.what());
  } catch (const std::bad_alloc&) {
    throw LaunchError("out of memory");
  } catch (const std::exception& error) {
    throw InternalError(
        withHelp(std::string("internal error: ") + error.what(), "this is a bug in unweave; please report it"));
  }
}

}  // namespace unweave::driver
