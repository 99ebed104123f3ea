#include "tools/gradcheck/GradcheckReport.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace unweave {
namespace {

using Row = std::array<std::string, 7>;

std::string aligned(const std::vector<Row>& rows) {
  std::array<size_t, 6> widths{};
  for (const Row& row : rows)
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < 3; ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    for (size_t i = 3; i < 6; ++i) text += fmt::format("{:>{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

Row rowOf(const Comparison& c) {
  return {c.input,
          c.derivative + ", " + c.precision,
          c.reference,
          std::to_string(c.agreed),
          std::to_string(c.kinks),
          std::to_string(c.errors),
          c.writes.empty() ? c.verdict() : fmt::format("{} ({})", c.verdict(), c.writes)};
}

std::string worstOf(const Comparison& c) {
  std::string text = fmt::format("\nthe worst of {}, {} by '{}':\n", c.derivative, c.precision, c.input);
  for (const auto& [element, got, expected] : c.worst) {
    text += fmt::format("  {} is {:.7g}, but should be {:.7g}", element, got, expected);
    text += expected != 0 ? fmt::format(" (ratio {:.4g})\n", got / expected) : "\n";
  }
  return text;
}

bool anyHas(const std::vector<Comparison>& comparisons, std::string_view verdict) {
  return std::ranges::any_of(comparisons, [&](const Comparison& c) { return c.verdict() == verdict; });
}

constexpr size_t MostKept = 5;

double sizeOf(const Mismatch& mismatch) {
  double size = std::fabs(mismatch.got - mismatch.expected);
  return std::isnan(size) ? INFINITY : size;
}

}  // namespace

std::string Comparison::verdict() const {
  return errors != 0 ? "failed" : agreed != 0 ? "ok" : kinks != 0 ? "inconclusive" : "zero";
}

bool GradcheckReport::failed() const { return !findings.empty() || anyHas(comparisons, "failed"); }

bool GradcheckReport::ok() const {
  auto isByDifferences = [&](const Comparison& c) {
    return c.derivative == "forward" && c.precision == precision && c.agreed != 0;
  };
  return !failed() && !anyHas(comparisons, "inconclusive") && std::ranges::any_of(comparisons, isByDifferences);
}

std::string GradcheckReport::table() const {
  std::string text;
  for (const Finding& finding : findings) text += finding.diagnostic + "\n\n";
  if (!findings.empty()) return text + "failed: the gradient of a faulty program means nothing";

  std::vector<Row> rows = {{"input", "derivative", "against", "agreed", "kinks", "errors", "verdict"}};
  std::ranges::transform(comparisons, std::back_inserter(rows), rowOf);
  text = aligned(rows);
  for (const Comparison& comparison : comparisons)
    if (!comparison.worst.empty()) text += worstOf(comparison);
  for (const std::string& output : ignored) {
    text += fmt::format(
        "\nnote: the backward pass ignores the cotangent of '{0}', so it is right only if no loss depends on '{0}'\n",
        output);
  }
  if (!note.empty()) text += fmt::format("\nnote: the differences are only in {}, because {}\n", precision, note);
  if (ok() || failed()) return text + (ok() ? "passed" : "failed");
  return text + (anyHas(comparisons, "inconclusive") ? "not passed: only kinks were met; try other arguments"
                                                     : "not passed: no derivative other than zero was compared");
}

void tools::gradcheck::countError(Comparison& comparison, double got, double expected,
                                  const std::function<std::string()>& element) {
  ++comparison.errors;
  std::vector<Mismatch>& worst = comparison.worst;
  auto place = std::ranges::upper_bound(worst, sizeOf({"", got, expected}), std::greater(), sizeOf);
  if (place == worst.end() && worst.size() == MostKept) return;
  worst.insert(place, {element(), got, expected});
  if (worst.size() > MostKept) worst.pop_back();
}

}  // namespace unweave
