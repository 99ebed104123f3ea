#include "runtime/Determinism.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace unweave::runtime {
namespace {

bool isAskedFor() {
  const char* text = std::getenv("UNWEAVE_DETERMINISTIC");
  return text && std::string_view(text) == "1";
}

std::atomic<bool> isOnEverywhere = isAskedFor();
thread_local bool isOnHere = false;

}  // namespace

bool isDeterministic() { return isOnEverywhere || isOnHere; }

void setDeterministic(bool isOn) { isOnEverywhere = isOn; }

DeterministicScope::DeterministicScope(bool isOn) : wasOn_(isOnHere) { isOnHere = wasOn_ || isOn; }

DeterministicScope::~DeterministicScope() { isOnHere = wasOn_; }

}  // namespace unweave::runtime
