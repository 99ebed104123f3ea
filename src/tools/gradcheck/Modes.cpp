// A few runs check a whole Jacobian. Forward mode is compared with differences in every output, along one random
// direction v in which every element of the input has its share. A gradient for a random cotangent w must then satisfy
//
//   gradient . v = w . (derivative along v)
//
// Where the differences have confirmed forward mode, or have met a kink, its value stands in for theirs. That makes the
// sum exact to rounding, so that one slightly wrong element among millions shows. Halving v then finds it.
#include "tools/gradcheck/Modes.h"

#include "tools/gradcheck/Differences.h"
#include "tools/gradcheck/GradcheckReport.h"
#include "tools/gradcheck/Precision.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

/// How many elements are tried alone, if moving them all at once meets only kinks.
constexpr size_t LoneTries = 12;

/// The derivative along one direction, both ways.
struct Probe {
  Numbers tangent;
  std::vector<Slope> slopes;  ///< Empty if forward mode is trusted.
};

/// The two sides of the equation.
struct Balance {
  double got = 0, expected = 0, margin = 0;

  double excess() const { return std::fabs(got - expected) - margin; }
};

class ModeCheck {
 public:
  ModeCheck(const Trial& trial, const Variable& input, const Numbers& tangent)
      : trial_(trial),
        function_(trial.reference),
        input_(input),
        direction_(trial.along(input)),
        whole_{tangent, centralDifferences(function_, trial.point, trial.values, direction_)} {}

  Comparison forward() {
    Comparison comparison = named("forward");
    count(comparison, whole_);
    size_t kinks = comparison.kinks;
    Random random = trial_.random;
    for (size_t i = 0; i < LoneTries && input_.count > 1 && comparison.verdict() == "inconclusive"; ++i) {
      size_t position = input_.begin + (input_.count <= LoneTries ? i : random()) % input_.count;
      count(comparison, probe(within(position, position + 1), true));
    }
    comparison.kinks = kinks;
    isForwardRight_ = comparison.errors == 0;
    return comparison;
  }

  /// Call `forward` first.
  Comparison reverse() {
    Comparison comparison = named("reverse");
    cotangent_ = trial_.cotangent;
    for (size_t i = 0; i < cotangent_.size(); ++i)
      if (!std::isfinite(whole_.tangent[i])) cotangent_[i] = 0;
    gradient_ = cotangent_ == trial_.cotangent ? trial_.gradient : function_.gradient(trial_.point, cotangent_);
    if (weigh(direction_, whole_).excess() <= 0) {
      comparison.agreed = std::ranges::count_if(input_.in(gradient_), [](double element) { return element != 0; });
      return comparison;
    }
    size_t position = locateError();
    Balance alone = weigh(position, position + 1);
    countError(comparison, gradient_[position], alone.expected / direction_[position],
               [&] { return "d_" + function_.inputs().describe(position); });
    return comparison;
  }

 private:
  Comparison named(std::string derivative) const {
    return {input_.leaf->name, std::move(derivative), precisionName(function_.precision()), "central differences"};
  }

  Numbers within(size_t begin, size_t end) const {
    Numbers part(direction_.size());
    std::copy(direction_.data() + begin, direction_.data() + end, part.data() + begin);
    return part;
  }

  Probe probe(const Numbers& direction, bool withDifferences) const {
    Probe found{function_.tangent(trial_.point, direction)};
    if (withDifferences) found.slopes = centralDifferences(function_, trial_.point, trial_.values, direction);
    return found;
  }

  void count(Comparison& comparison, const Probe& probe) const {
    for (size_t i = 0; i < probe.slopes.size(); ++i) {
      const Slope& slope = probe.slopes[i];
      if (!slope.admits(probe.tangent[i])) {
        countError(comparison, probe.tangent[i], slope.value,
                   [&] { return "the tangent of " + function_.outputs().describe(i); });
      } else {
        comparison.agreed += slope.kind == Slope::Kind::Clear;
        comparison.kinks += slope.kind == Slope::Kind::Kink;
      }
    }
  }

  Balance weigh(const Numbers& direction, const Probe& probe) const {
    // The outputs themselves bound what cancels on the way to a derivative.
    constexpr double ShareOfValues = 1e-3;
    Balance balance;
    double squares = 0;
    auto add = [&](double& sum, double term) {
      sum += term;
      squares += term * term;
    };
    for (size_t i = 0; i < direction.size(); ++i)
      if (direction[i] != 0) add(balance.got, gradient_[i] * direction[i]);
    for (size_t i = 0; i < cotangent_.size(); ++i) {
      if (cotangent_[i] == 0) continue;
      bool isRefuted = !probe.slopes.empty() && !probe.slopes[i].admits(probe.tangent[i]);
      add(balance.expected, cotangent_[i] * (isRefuted ? probe.slopes[i].value : probe.tangent[i]));
      if (isRefuted) balance.margin += probe.slopes[i].margin;
      if (probe.tangent[i] != 0) squares += std::pow(ShareOfValues * trial_.values[i], 2);
    }
    balance.margin += precisionOf(function_.precision()).transposition * std::sqrt(squares);
    return balance;
  }

  Balance weigh(size_t begin, size_t end) const {
    Numbers part = within(begin, end);
    return weigh(part, probe(part, !isForwardRight_));
  }

  size_t locateError() const {
    size_t begin = input_.begin, end = begin + input_.count;
    while (end - begin > 1) {
      size_t middle = begin + (end - begin) / 2;
      double first = weigh(begin, middle).excess();
      (std::isnan(first) || first >= weigh(middle, end).excess() ? end : begin) = middle;
    }
    return begin;
  }

  const Trial& trial_;
  const FlatFunction& function_;
  const Variable& input_;
  Numbers direction_;
  Probe whole_;
  bool isForwardRight_ = true;
  Numbers cotangent_, gradient_;
};

}  // namespace

std::array<Comparison, 2> compareWithDifferences(const Trial& trial, const Variable& input, const Numbers& tangent) {
  ModeCheck check(trial, input, tangent);
  return {check.forward(), check.reverse()};
}

}  // namespace unweave::tools::gradcheck
