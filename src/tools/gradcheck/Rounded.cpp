#include "tools/gradcheck/Rounded.h"

#include <cfloat>

#include "tools/gradcheck/GradcheckReport.h"
#include "tools/gradcheck/Precision.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

constexpr unsigned MostSamples = 8;
/// An error must be this many times the spread.
constexpr double Caution = 4;
/// Every element is allowed this many units in the last place of the larger ones in its buffer.
constexpr double TypicalUnits = 32, LargerQuantile = 0.9;
/// An element that is off by this many times its margin, and excused, is at a kink and not just noisy.
constexpr double KinkFactor = 30;

/// Below this, a float has lost most of its digits.
double underflowOf(ir::Type type) {
  return type == ir::Type::F16 ? 0x1p-21 : type == ir::Type::F64 ? DBL_MIN : FLT_MIN;
}

}  // namespace

Rounded::Rounded(const Trial& trial, const Space& space, ir::Type precision, double tolerance, Compute compute)
    : trial_(trial),
      space_(space),
      precision_(precision),
      tolerance_(tolerance),
      compute_(std::move(compute)),
      result_(compute_(trial.point)),
      spread_(result_.size()) {}

bool Rounded::sample() {
  if (sampleCount_ == MostSamples) return false;
  if (sampleCount_ == 0) repeated_ = compute_(trial_.point);
  Numbers moved;
  try {
    moved = compute_(trial_.jitteredPoint(precision_, sampleCount_++));
  } catch (const ir::Error& error) {
    if (error.kind() != ir::ErrorKind::Launch) throw;
  }
  for (size_t i = 0; i < moved.size(); ++i)
    if (double change = std::fabs(moved[i] - result_[i]); std::isfinite(change))
      spread_[i] = std::max(spread_[i], change);
  return true;
}

/// Where terms cancel, an element may round the same way in every sample, though the others show how noisy it is. Kinks
/// must not pass for such noise, so it is held to the last places of terms that are as large as the outputs.
double Rounded::sharedNoise(const Variable& variable) const {
  bool isGradient = &space_ == &trial_.reference.inputs();
  double scale = isGradient ? typicalSize(variable.in(trial_.direction)) : 1;
  double terms = scale == 0 ? 0 : typicalSize(trial_.values, LargerQuantile) / scale;
  return std::min(typicalSize(variable.in(spread_), LargerQuantile),
                  precisionOf(precision_).epsilon * TypicalUnits * terms);
}

void Rounded::compare(Comparison& comparison, const Variable& variable, const Numbers& expected,
                      const std::string& prefix) {
  Precision precision = precisionOf(precision_);
  double share = std::min(std::max(TypicalUnits * precision.epsilon, tolerance_ / 256), tolerance_);
  double floor = share * typicalSize(variable.in(expected), LargerQuantile) + underflowOf(precision_);
  double noise = sampleCount_ == 0 ? 0 : sharedNoise(variable);
  for (size_t i = variable.begin; i < variable.begin + variable.count; ++i) {
    if (!std::isfinite(expected[i])) {
      ++comparison.kinks;
      continue;
    }
    double error = std::fabs(result_[i] - expected[i]), margin = tolerance_ * std::fabs(expected[i]) + floor;
    // A large error that changes by itself, from one run to the next, is neither rounding nor a kink.
    auto isExcused = [&] {
      return sampleCount_ != 0 && error <= margin + Caution * std::max(spread_[i], noise) &&
             (error <= KinkFactor * margin || std::fabs(repeated_[i] - result_[i]) <= margin);
    };
    while (error > margin && !isExcused() && sample()) noise = sharedNoise(variable);
    if (!(error <= margin) && !isExcused()) {
      countError(comparison, result_[i], expected[i], [&] { return prefix + space_.describe(i); });
    } else if (error > KinkFactor * margin) {
      comparison.kinks += expected[i] != 0 || floor > underflowOf(precision_);
    } else {
      comparison.agreed += expected[i] != 0;
    }
  }
}

}  // namespace unweave::tools::gradcheck
