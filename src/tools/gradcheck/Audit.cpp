#include "tools/gradcheck/Audit.h"

#include <fmt/core.h>

#include "driver/Errors.h"
#include "tools/gradcheck/GradcheckReport.h"
#include "tools/gradcheck/Precision.h"
#include "tools/gradcheck/Rounded.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

/// An element that one cotangent makes too small to judge is most unlikely to be so under two.
constexpr unsigned CotangentCount = 2;

class Auditor {
 public:
  Auditor(const Backward& backward, const FlatFunction& entry, Trial& trial, const GradcheckOptions& options)
      : backward_(backward),
        entry_(entry),
        trial_(trial),
        accumulates_(options.audit->accumulates),
        tolerance_(options.tolerance.value_or(precisionOf(entry.precision()).tolerance)),
        zeros_(trial.point.size()),
        comparisons_(entry.inputs().variables().size()) {}

  std::vector<Finding> check(bool showsProgress) {
    drawCotangent();
    return backward_.check(entry_, trial_.point, {cotangent_, zeros_}, showsProgress);
  }

  void compare(GradcheckReport& report) && {
    for (unsigned round = 0; round < CotangentCount; ++round) compareValues();
    compareWrites();
    for (const Variable& output : entry_.outputs().variables())
      if (isIgnored(output)) report.ignored.push_back(output.leaf->name);
    std::ranges::move(comparisons_, std::back_inserter(report.comparisons));
  }

 private:
  /// A cotangent that it takes and does not use shows as an error first.
  bool isIgnored(const Variable& output) const {
    if (!backward_.takesDerivativeOf(output)) return true;
    if (std::ranges::all_of(comparisons_, [](const Comparison& c) { return c.errors == 0; })) return false;
    Numbers alone(cotangent_.size());
    std::ranges::copy(output.in(cotangent_), output.in(alone).begin());
    return trial_.reference.gradient(trial_.point, alone) != zeros_ &&
           backward_.run(entry_, trial_.point, {alone, zeros_}).gradient == zeros_;
  }

  /// An output whose cotangent it does not take, such as a saved mean, gets zeros.
  void drawCotangent() {
    cotangent_ = trial_.drawCotangent();
    Names ignored;
    for (const Variable& output : entry_.outputs().variables()) {
      if (backward_.takesDerivativeOf(output)) continue;
      std::ranges::fill(output.in(cotangent_), 0);
      ignored.push_back("d_" + output.leaf->name);
    }
    if (ignored.size() != entry_.outputs().variables().size()) return;
    argumentError("the backward pass takes no cotangent", "give it a parameter for one of these: " + listed(ignored));
  }

  void compareValues() {
    drawCotangent();
    Numbers expected = trial_.reference.gradient(trial_.point, cotangent_);
    Rounded theirs(trial_, entry_.inputs(), entry_.precision(), tolerance_,
                   [&](const Numbers& point) { return backward_.run(entry_, point, {cotangent_, zeros_}).gradient; });
    for (size_t i = 0; i < comparisons_.size(); ++i) {
      if (comparisons_[i].errors != 0) continue;
      const Variable& input = entry_.inputs().variables()[i];
      comparisons_[i] = {input.leaf->name, "backward", precisionName(entry_.precision()),
                         "reverse, " + precisionName(trial_.reference.precision())};
      theirs.compare(comparisons_[i], input, expected, "d_");
    }
    fromZeros_ = theirs.result();
  }

  /// Runs it once more, on gradients that hold something already.
  void compareWrites() {
    Numbers before = entry_.inputs().typicalSizes(fromZeros_);
    for (size_t i = 0; i < before.size(); ++i)
      before[i] = (1 + std::max(before[i], std::fabs(fromZeros_[i]))) * randomWeight(trial_.random);
    entry_.inputs().round(before);
    Backward::Result after = backward_.run(entry_, trial_.point, {cotangent_, before});
    for (size_t i = 0; i < comparisons_.size(); ++i) {
      const Variable& input = entry_.inputs().variables()[i];
      if (std::ranges::count(after.returned, input.index) != 0)
        comparisons_[i].writes = "returns";
      else if (!entry_.outputs().find(input.index))
        compareWrites(comparisons_[i], input, before, after.gradient);
    }
  }

  void compareWrites(Comparison& comparison, const Variable& input, const Numbers& before, const Numbers& after) const {
    auto isNear = [&](size_t i, double expected) {
      return !std::isfinite(expected) || std::fabs(after[i] - expected) <= 4 * tolerance_ * std::fabs(before[i]);
    };
    size_t added = 0, overwritten = 0;
    for (size_t i = input.begin; i < input.begin + input.count; ++i) {
      if (!std::isfinite(fromZeros_[i])) continue;
      added += fromZeros_[i] != 0 && isNear(i, before[i] + fromZeros_[i]);
      overwritten += isNear(i, fromZeros_[i]);
    }
    comparison.writes = overwritten == 0 ? "adds" : added == 0 ? "overwrites" : "mixed";
    if (comparison.errors != 0) return;

    bool shouldAdd = accumulates_.value_or(added >= overwritten);
    for (size_t i = input.begin; i < input.begin + input.count; ++i) {
      double expected = shouldAdd ? before[i] + fromZeros_[i] : fromZeros_[i];
      // Unless it is known to overwrite, it may count on zeros for the elements that nothing depends on.
      bool isLeftAlone = !accumulates_ && fromZeros_[i] == 0 && after[i] == before[i];
      if (isNear(i, expected) || isLeftAlone) continue;
      countError(comparison, after[i], expected,
                 [&] { return fmt::format("d_{}, which held {:.7g},", entry_.inputs().describe(i), before[i]); });
    }
    comparison.agreed -= std::min(comparison.agreed, comparison.errors);
  }

  const Backward& backward_;
  const FlatFunction& entry_;
  Trial& trial_;
  std::optional<bool> accumulates_;
  double tolerance_;
  Numbers zeros_;
  Numbers cotangent_;
  Numbers fromZeros_;                    ///< Its gradient for that cotangent.
  std::vector<Comparison> comparisons_;  ///< One for each input.
};

}  // namespace

void audit(const Backward& backward, const FlatFunction& entry, Trial& trial, const GradcheckOptions& options,
           GradcheckReport& report) {
  if (options.check) report.findings = Auditor(backward, entry, trial, options).check(options.showsProgress);
  if (report.findings.empty()) Auditor(backward, entry, trial, options).compare(report);
}

}  // namespace unweave::tools::gradcheck
