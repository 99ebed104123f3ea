// No one step suits every output, so a ladder of them is tried, each smaller than the last by a fixed ratio. A step h
// gives two quotients:
//
//   slope = (f(h) - f(-h)) / 2h              bend = (f(h) - 2 f(0) + f(-h)) / h
//
// Where f is smooth, the slope settles and the bend shrinks in proportion to h. At a kink the bend stays the same, and
// at a jump both grow. So how far two neighbouring steps are from what smoothness predicts, their scatter, bounds the
// error of the slope without a look at the derivative that is being checked. Each output takes its best step, which
// gets past a kink that is merely near. One whose scatter never falls is at a kink.
#include "tools/gradcheck/Differences.h"

#include "tools/gradcheck/Precision.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

constexpr unsigned StepCount = 5;
/// In units of the last place of an output.
constexpr double RoundingUnits = 8;
/// An error must be this many times the uncertainty.
constexpr double Caution = 10;
/// A slope is measured against its own size, plus this share of what is typical of its buffer.
constexpr double ShareOfTypical = 1e-3;

struct Quotients {
  double step;
  Numbers slopes, bends;
};

struct Estimate {
  double slope = 0;
  double scatter = INFINITY;
  double rounding = 0;

  double uncertainty() const { return scatter + rounding; }
};

class Ladder {
 public:
  Ladder(const FlatFunction& function, const Numbers& point, const Numbers& values, const Numbers& direction)
      : function_(function),
        precision_(precisionOf(function.precision())),
        point_(point),
        values_(values),
        direction_(direction),
        typicalValues_(function.outputs().typicalSizes(values)),
        best_(values.size()) {}

  std::vector<Slope> climb() {
    Quotients coarse = quotients(precision_.firstStep);
    std::vector<Slope> slopes;
    for (unsigned i = 1; i < StepCount; ++i) {
      Quotients fine = quotients(coarse.step / precision_.stepRatio);
      improve(coarse, fine);
      if (classify(slopes)) break;
      coarse = std::move(fine);
    }
    return slopes;
  }

 private:
  Numbers valuesAt(double step) const {
    Numbers moved = point_;
    for (size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction_[i];
    try {
      return function_.values(moved);
    } catch (const ir::Error& error) {
      // An assertion may mark the edge of the domain.
      if (error.kind() != ir::ErrorKind::Launch) throw;
      moved.assign(values_.size(), NAN);
      return moved;
    }
  }

  Quotients quotients(double step) const {
    Quotients result{step, valuesAt(step), valuesAt(-step)};
    for (size_t i = 0; i < values_.size(); ++i) {
      double ahead = result.slopes[i] - values_[i], behind = result.bends[i] - values_[i];
      result.slopes[i] = (ahead - behind) / (2 * step);
      result.bends[i] = (ahead + behind) / step;
    }
    return result;
  }

  void improve(const Quotients& coarse, const Quotients& fine) {
    for (size_t i = 0; i < best_.size(); ++i) {
      double scatter = std::fabs(coarse.slopes[i] - fine.slopes[i]) +
                       std::fabs(coarse.bends[i] / precision_.stepRatio - fine.bends[i]);
      double size = std::max(std::fabs(values_[i]), typicalValues_[i]);
      Estimate estimate{coarse.slopes[i], scatter, RoundingUnits * precision_.epsilon * size / coarse.step};
      if (estimate.uncertainty() < best_[i].uncertainty()) best_[i] = estimate;
    }
  }

  /// Returns whether smaller steps could tell no more.
  bool classify(std::vector<Slope>& slopes) const {
    Numbers sizes(best_.size());
    std::ranges::transform(best_, sizes.begin(), &Estimate::slope);
    sizes = function_.outputs().typicalSizes(sizes);
    slopes.assign(best_.size(), {});
    bool isSettled = true;
    for (size_t i = 0; i < best_.size(); ++i) {
      if (!std::isfinite(values_[i])) continue;
      const Estimate& best = best_[i];
      double size = std::fabs(best.slope) + ShareOfTypical * sizes[i];
      double noise = best.rounding * precision_.stepRatio;
      isSettled &= best.scatter <= noise + precision_.tolerance * size;
      double margin = Caution * best.uncertainty() + precision_.tolerance * size;
      Slope::Kind kind = best.scatter > noise + precision_.sharpness * size       ? Slope::Kind::Kink
                         : margin < precision_.resolution * std::fabs(best.slope) ? Slope::Kind::Clear
                                                                                  : Slope::Kind::Faint;
      slopes[i] = {kind, best.slope, margin};
    }
    return isSettled;
  }

  const FlatFunction& function_;
  Precision precision_;
  const Numbers &point_, &values_, &direction_;
  Numbers typicalValues_;
  std::vector<Estimate> best_;
};

}  // namespace

std::vector<Slope> centralDifferences(const FlatFunction& function, const Numbers& point, const Numbers& values,
                                      const Numbers& direction) {
  return Ladder(function, point, values, direction).climb();
}

}  // namespace unweave::tools::gradcheck
