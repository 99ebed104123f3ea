#pragma once

#include <map>

#include "check/hazards/Report.h"

namespace unweave::check {

/// The reasons why values of one block are tainted. Each becomes a finding only when something depends on the value.
class TaintSources {
 public:
  enum class Cause : uint8_t { Unwritten, AbsentLane, Contract, NotFinite };

  struct Suspect {
    Cause cause;
    const ir::Op* op;
    Thread thread;
    uint64_t source = 0;  ///< The address or the lane that was read, or the number that was made.
    const Array* array = nullptr;
    auto operator<=>(const Suspect&) const = default;
  };

  explicit TaintSources(Report& report) : report_(report) {}

  Taint about(const Suspect& suspect);
  /// The taint of the result of an operation on floats, when NaNs and infinities are tainted as well. One that is
  /// made from finite numbers starts a taint, and a finite result or a comparison ends it.
  Taint aboutNumber(const ir::Op& op, Thread thread, std::span<const Cell> operands, const Cell& result);

  bool isAboutUnwritten(Taint taint) const { return suspects_[taint - 1].cause == Cause::Unwritten; }
  bool isAboutNumber(Taint taint) const { return taint && suspects_[taint - 1].cause == Cause::NotFinite; }
  void blame(Taint taint, const ir::Op& user);
  void clear();

 private:
  Report& report_;
  std::vector<Suspect> suspects_;  ///< A taint is 1 + an index into these.
  std::map<Suspect, Taint> taints_;
  std::map<Taint, std::vector<double>> operands_;  ///< From which a number was made.
};

}  // namespace unweave::check
