// An interval forgets how values depend on each other. In
//
//   count = min(256, n - blockIdx.x * 256);  if (threadIdx.x < count) y[blockIdx.x * 256 + threadIdx.x] = 0
//
// it takes the last block to have the count of the first. But the lower half of the blocks is cleared at once, and so
// on, until the last block stands alone. So each side of a box is tried, for a half that is settled.
#include "analysis/launch/Search.h"

#include <fmt/core.h>

namespace unweave::analysis {
namespace {

/// Enough to go from the largest launch down to one thread a few times.
constexpr unsigned kBoxesPerAccess = 600;

class Searcher {
 public:
  Searcher(Evaluator& evaluator, const Judge& judge)
      : evaluator_(evaluator), judge_(judge), boxesTried_(evaluator.slice().accesses.size()) {}

  /// A box, and the accesses that are open in it.
  struct Part {
    Box box;
    std::vector<unsigned> open;
  };

  Part examine(Part part) {
    const std::vector<Sighting>& seen = part.box == evaluator_.whole() ? evaluator_.ofWhole() : evaluator_.of(part.box);
    std::optional<unsigned> found;
    std::erase_if(part.open, [&](unsigned access) {
      Verdict verdict = seen[access].offset.isEmpty() ? Verdict::Cleared : judge_(access, seen[access]);
      if (verdict == Verdict::Found && !found) found = access;
      return verdict == Verdict::Cleared;
    });
    if (found && !result.witness) result.witness = witnessIn(part.box, *found);
    return part;
  }

  void explore(Part part) {
    while (!result.witness) {
      std::erase_if(part.open, [&](unsigned access) { return std::ranges::count(result.undecided, access) != 0; });
      if (part.open.empty()) return;
      auto halves = split(part);
      if (!halves) {
        result.undecided.push_back(part.open.front());
        continue;
      }
      explore(std::move(halves->first));
      part = std::move(halves->second);
    }
  }

  SearchResult result;

 private:
  /// Blocks come first, since it is mostly the last of them that differs.
  std::vector<unsigned> sidesOf(unsigned access) const {
    std::vector<unsigned> sides = {side::Block + 2, side::Block + 1, side::Block};
    for (unsigned loop : evaluator_.slice().accesses[access].loops) sides.push_back(side::Loop + loop);
    sides.insert(sides.end(), {side::Thread + 2, side::Thread + 1, side::Thread});
    return sides;
  }

  std::optional<Witness> witnessIn(Box box, unsigned access) {
    for (unsigned side : sidesOf(access)) box[side].high = box[side].low;
    Sighting seen = evaluator_.of(box)[access];
    if (!seen.isCertain || !seen.offset.isExact()) return std::nullopt;
    return Witness{access, std::move(box), seen.offset.low};
  }

  /// Where the cut falls. Of a loop that may not end, only the first iteration is worth setting apart.
  static std::optional<int64_t> middleOf(Interval interval) {
    bool isEndless = interval.high >= INT64_MAX - 1;
    if (interval.isExact() || (isEndless && interval.low > 0)) return std::nullopt;
    return isEndless ? 0 : interval.low + (interval.high - interval.low) / 2;
  }

  /// For the sake of the first open access. The others come along.
  std::optional<std::pair<Part, Part>> split(const Part& part) {
    unsigned access = part.open.front();
    std::optional<std::pair<Part, Part>> first;
    for (unsigned side : sidesOf(access)) {
      std::optional<int64_t> middle = middleOf(part.box[side]);
      if (!middle) continue;
      boxesTried_[access] += 2;
      if (boxesTried_[access] > kBoxesPerAccess || evaluator_.isSpent()) continue;
      std::pair halves(part, part);
      halves.first.box[side].high = *middle;
      halves.second.box[side].low = *middle + 1;
      halves = {examine(std::move(halves.first)), examine(std::move(halves.second))};
      auto isSettled = [&](const Part& half) { return half.open.empty() || half.open.front() != access; };
      if (result.witness || isSettled(halves.first) || isSettled(halves.second)) return halves;
      if (!first) first = std::move(halves);
    }
    return first;
  }

  Evaluator& evaluator_;
  const Judge& judge_;
  std::vector<unsigned> boxesTried_;
};

}  // namespace

std::string describeThread(std::array<int64_t, 3> thread, std::array<int64_t, 3> block) {
  return fmt::format("thread ({},{},{}) of block ({},{},{})", thread[0], thread[1], thread[2], block[0], block[1],
                     block[2]);
}

std::string Witness::who() const {
  auto at = [&](unsigned first) { return std::array{box[first].low, box[first + 1].low, box[first + 2].low}; };
  return describeThread(at(side::Thread), at(side::Block));
}

SearchResult search(Evaluator& evaluator, const Box& box, std::vector<unsigned> accesses, const Judge& judge) {
  if (accesses.empty()) return {};
  Searcher searcher(evaluator, judge);
  searcher.explore(searcher.examine({box, std::move(accesses)}));
  return std::move(searcher.result);
}

}  // namespace unweave::analysis
