// Each link of a chain is checked against the one before it:
//
//   central differences of the entry in double precision
//     <- both modes of that double-precision entry            (Modes.cpp)
//       <- both modes as users get them, and a hand-written backward pass      (Rounded.cpp, Audit.cpp)
#include "tools/gradcheck/Gradcheck.h"

#include <fmt/core.h>

#include "driver/Errors.h"
#include "tools/Check.h"
#include "tools/gradcheck/Audit.h"
#include "tools/gradcheck/Modes.h"
#include "tools/gradcheck/Precision.h"
#include "tools/gradcheck/Rounded.h"
#include "tools/gradcheck/WideCall.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

/// Whether two precisions compute the same function. A few outputs may have fallen on either side of a jump.
bool agree(const FlatFunction& entry, const Numbers& narrow, const Numbers& wide) {
  Precision precision = precisionOf(entry.precision());
  Numbers typical = entry.outputs().typicalSizes(narrow);
  double misses = 0;
  for (size_t i = 0; i < narrow.size(); ++i) {
    double margin = precision.sharpness * (std::fabs(narrow[i]) + (typical[i] == 0 ? 1 : typical[i]));
    misses += std::isfinite(narrow[i]) && !(std::fabs(narrow[i] - wide[i]) <= margin);
  }
  return misses <= precision.tolerance * static_cast<double>(narrow.size());
}

/// Without those whose writes these arguments rule out, as a null pointer may.
autodiff::Parameters outputsOf(const Call& call) {
  autodiff::Parameters outputs = indicesOf(call, selectOutputs(call));
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(call.specialization().prepared());
  std::erase_if(outputs, [&](unsigned index) { return !effects[index].isWritten; });
  return outputs;
}

class Checker {
 public:
  Checker(const Call& call, const std::optional<LaunchShape>& shape, const GradcheckOptions& options)
      : shape_(shape),
        options_(options),
        backward_(options.audit ? std::optional<Backward>(std::in_place, call, *options.audit) : std::nullopt),
        inputs_(call,
                indicesOf(call, selectInputs(call, options.wrt || !backward_ ? options.wrt : backward_->inputs()))),
        outputs_(call, outputsOf(call)),
        entry_(call, transform::narrowestFloat(call.specialization().prepared()), inputs_, outputs_) {}

  GradcheckReport run() const {
    const Call& call = entry_.call();
    if (inputs_.variables().empty()) return {.precision = precisionName(entry_.precision())};
    // What cannot be differentiated is refused in the user's own terms.
    call.specialization().reverseMode(requestFor(call, inputs_.indices()), call.backend());
    if (entry_.precision() == ir::Type::F64) return runAgainst(entry_);

    std::string obstacle;
    if (std::optional<GradcheckReport> report = runWidened(obstacle)) return *report;
    GradcheckReport report = runAgainst(entry_);
    report.note = obstacle;
    return report;
  }

 private:
  /// Nothing if the entry has no faithful twin in double precision; then `obstacle` says why.
  std::optional<GradcheckReport> runWidened(std::string& obstacle) const {
    transform::Promoted widened = widenEntry(entry_.call().specialization().prepared());
    std::optional<ir::Location> narrowAt = widened.narrowAt;
    Numbers point = inputs_.contentsOf(entry_.call()), values = entry_.values(point);
    std::optional<FlatFunction> wide;
    obstacle = "its results change in double precision, as they do if memory is read as another type";
    try {
      wide.emplace(widenCall(entry_.call(), shape_, std::move(widened)), ir::Type::F64, inputs_, outputs_);
      // A twin that misreads memory may go anywhere, so its first run is bounds-checked.
      if (!agree(entry_, values, outputs_.contentsOf(wide->run(point, Backend::Interpreter).call))) return std::nullopt;
      wide->call().specialization().reverseMode(requestFor(wide->call(), inputs_.indices()), wide->call().backend());
    } catch (const ir::Error& error) {
      if (error.kind() != ir::ErrorKind::Launch && error.kind() != ir::ErrorKind::Compile) throw;
      std::string_view cause = error.what();
      obstacle = fmt::format("it fails in double precision: {}", cause.substr(0, cause.find('\n')));
      return std::nullopt;
    }

    GradcheckReport report = runAgainst(*wide);
    auto isTroubled = [&](const Comparison& c) { return c.precision == report.precision && c.errors + c.kinks != 0; };
    if (!narrowAt || std::ranges::none_of(report.comparisons, isTroubled)) return report;
    obstacle = fmt::format("a float is made from bits at {}:{}", narrowAt->file, narrowAt->line);
    return std::nullopt;
  }

  GradcheckReport runAgainst(const FlatFunction& reference) const {
    GradcheckReport report{.precision = precisionName(reference.precision())};
    Trial trial(reference, options_.seed);
    std::optional<Rounded> reverse;
    if (&reference != &entry_)
      reverse.emplace(
          rounded(trial, inputs_, [&](const Numbers& point) { return entry_.gradient(point, trial.cotangent); }));
    for (const Variable& input : inputs_.variables()) {
      Numbers tangent = reference.tangent(trial.point, trial.along(input));
      std::ranges::move(compareWithDifferences(trial, input, tangent), std::back_inserter(report.comparisons));
      if (!reverse) continue;
      report.comparisons.push_back(compareOwnTangent(trial, input, tangent));
      reverse->compare(report.comparisons.emplace_back(ownComparison(input, "reverse")), input, trial.gradient, "d_");
    }
    if (backward_) audit(*backward_, entry_, trial, options_, report);
    return report;
  }

  Comparison compareOwnTangent(const Trial& trial, const Variable& input, const Numbers& expected) const {
    Numbers direction = trial.along(input);
    Rounded forward = rounded(trial, outputs_, [&](const Numbers& point) { return entry_.tangent(point, direction); });
    Comparison comparison = ownComparison(input, "forward");
    for (const Variable& output : outputs_.variables())
      forward.compare(comparison, output, expected, "the tangent of ");
    return comparison;
  }

  Comparison ownComparison(const Variable& input, const std::string& mode) const {
    return {input.leaf->name, mode, precisionName(entry_.precision()), mode + ", float64"};
  }

  Rounded rounded(const Trial& trial, const Space& space, Rounded::Compute compute) const {
    double tolerance = options_.tolerance.value_or(precisionOf(entry_.precision()).tolerance);
    return {trial, space, entry_.precision(), tolerance, std::move(compute)};
  }

  const std::optional<LaunchShape>& shape_;
  const GradcheckOptions& options_;
  std::optional<Backward> backward_;
  Space inputs_, outputs_;
  FlatFunction entry_;
};

}  // namespace

GradcheckReport run(const std::shared_ptr<const CompiledEntry>& entry, const std::optional<LaunchShape>& shape,
                    const Arguments& arguments, const SourceText& source, const GradcheckOptions& options) try {
  return withPublicErrors([&] {
    if (options.tolerance && !(*options.tolerance > 0 && *options.tolerance < 1))
      argumentError(fmt::format("tolerance must lie between 0 and 1, but is {}", *options.tolerance));
    Call call(entry, shape, arguments);
    requireHostArrays(call, "gradcheck");
    Checker checker(call, shape, options);
    GradcheckReport faulty;
    if (options.check) faulty.findings = findHazards(call, source, {.showsProgress = options.showsProgress});
    return faulty.findings.empty() ? checker.run() : faulty;
  });
} catch (const ForeignException& foreign) {
  std::rethrow_exception(foreign.thrown);
}

}  // namespace unweave::tools::gradcheck
