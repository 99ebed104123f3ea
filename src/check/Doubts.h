#pragma once

#include <map>

#include "check/Report.h"

namespace unweave::check {

/// The reasons why values of one block are in doubt. Each becomes a finding only when something depends on the value.
class Doubts {
 public:
  explicit Doubts(Report& report) : report_(report) {}

  Doubt aboutUnwritten(const Access& read);
  Doubt aboutLane(const ir::Op& shuffle, Thread reader, unsigned lane);
  Doubt aboutContract(const ir::Op& contract, Thread thread);
  /// The doubt about the result of an operation on floats, when NaNs and infinities are in doubt as well. One that is
  /// made from finite numbers starts a doubt, and a finite result or a comparison ends it.
  Doubt aboutNumber(const ir::Op& op, Thread thread, std::span<const Cell> operands, const Cell& result);

  bool isAboutUnwritten(Doubt doubt) const { return suspects_[doubt - 1].cause == Cause::Unwritten; }
  bool isAboutNumber(Doubt doubt) const { return doubt && suspects_[doubt - 1].cause == Cause::NotFinite; }
  void blame(Doubt doubt, const ir::Op& user);
  void clear();

 private:
  enum class Cause : uint8_t { Unwritten, AbsentLane, Contract, NotFinite };

  struct Suspect {
    Cause cause;
    const ir::Op* op;
    Thread thread;
    uint64_t source = 0;  ///< The address or the lane that was read, or the number that was made.
    const Array* array = nullptr;
    auto operator<=>(const Suspect&) const = default;
  };

  Doubt about(const Suspect& suspect);

  Report& report_;
  std::vector<Suspect> suspects_;  ///< A doubt is 1 + an index into these.
  std::map<Suspect, Doubt> doubts_;
  std::map<Doubt, std::vector<double>> operands_;  ///< From which a number was made.
};

}  // namespace unweave::check
