#include "cpu/plan/AccessGroups.h"

#include <algorithm>
#include <utility>

#include "analysis/index/IndexExpr.h"
#include "cpu/plan/BoundsChecks.h"
#include "cpu/plan/Sharing.h"
#include "ir/Memory.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// How far apart, in accesses, the fields of a group may stand.
constexpr size_t kWindow = 64;
constexpr unsigned kComparisonDepth = 4;
constexpr size_t kMostScatters = 8;

bool areEqual(const Value* a, const Value* b, unsigned depth = kComparisonDepth) {
  if (a == b) return true;
  const Op *x = a->op(), *y = b->op();
  return depth != 0 && x && y && x->isPure() && x->opcode() == y->opcode() && x->attributes == y->attributes &&
         a->type() == b->type() && std::ranges::equal(x->operands(), y->operands(), [&](Value* p, Value* q) {
           return areEqual(p, q, depth - 1);
         });
}

/// An access to `base` plus `displacement` bytes.
struct Access {
  explicit Access(const Op& access) : op(&access), type(accessedType(access)), base(access.operand(0)) {
    if (auto [pointer, offset] = analysis::splitAddress(access); std::in_range<int32_t>(offset)) {
      base = pointer;
      displacement = offset;
    }
    for (root = base; root->definedBy(Opcode::PtrAdd);) root = root->op()->operand(0);
  }

  int64_t end() const { return displacement + byteSize(type); }
  bool isParameter() const { return root->isArgument() && !root->region()->parentOp(); }
  bool isKnownObject() const { return isParameter() || (root->op() && root->op()->has(trait::Allocates)); }
  bool mayHaveAlias() const { return isParameter() && !op->function().buffer(root->index()).noAlias; }

  const Op* op;
  Type type;
  const Value* base;
  const Value* root;
  int64_t displacement = 0;
  /// Where in its stretch it stands, and where it is carried out, whichever is earlier first.
  size_t from = 0, to = 0;
};

bool commute(const Access& a, const Access& b) {
  if (!a.op->stores() && !b.op->stores()) return true;
  if (isAccumulation(*a.op) && isAccumulation(*b.op)) return true;
  if (areEqual(a.base, b.base)) return a.end() <= b.displacement || b.end() <= a.displacement;
  return a.root != b.root && a.isKnownObject() && b.isKnownObject() && !(a.mayHaveAlias() && b.mayHaveAlias());
}

/// Groups the accesses of a stretch of code in which nothing else touches memory.
class Grouper {
 public:
  Grouper(std::vector<Access> accesses, const LanePatterns& patterns, AccessGroups& groups)
      : accesses_(std::move(accesses)), patterns_(patterns), groups_(groups) {
    for (size_t i = 0; i < accesses_.size(); ++i) accesses_[i].from = accesses_[i].to = i;
  }

  void run() {
    for (size_t seed = 0; seed < accesses_.size(); ++seed) {
      if (groups_.contains(accesses_[seed].op)) continue;
      std::vector members = {seed};
      while (members.size() < mostFields(accesses_[seed]) && extend(seed, members)) continue;
      size_t leader = leaderOf(members);
      AccessGroup group{{}, static_cast<size_t>(std::ranges::find(members, leader) - members.begin())};
      for (size_t member : members) {
        group.fields.push_back(accesses_[member].op);
        std::tie(accesses_[member].from, accesses_[member].to) = std::minmax(member, leader);
      }
      for (const Op* field : group.fields) groups_[field] = group;
    }
  }

 private:
  size_t mostFields(const Access& access) const {
    const Op& op = *access.op;
    LanePattern pattern = patterns_.of(op.operand(0));
    int64_t size = byteSize(access.type);
    if (size < 4 || (op.isAtomic() && !isAccumulation(op))) return 1;
    if (pattern.kind == LanePattern::Kind::Varying) return kMostFields;
    if (pattern.stride == 0) return op.isAtomic() ? kMostFields : 1;
    return std::min<size_t>(kMostFields, std::abs(pattern.stride / size));
  }

  bool extend(size_t seed, std::vector<size_t>& members) const {
    const Access &lowest = accesses_[members.front()], &highest = accesses_[members.back()];
    for (size_t i = seed + 1; i < std::min(seed + kWindow, accesses_.size()); ++i) {
      const Access& other = accesses_[i];
      bool isAbove = other.displacement == highest.end();
      if ((!isAbove && other.end() != lowest.displacement) || !isAlike(lowest, other)) continue;
      std::vector larger = members;
      larger.insert(isAbove ? larger.end() : larger.begin(), i);
      if (!canMeet(larger)) return false;
      members = larger;
      return true;
    }
    return false;
  }

  /// Loads are made in the place of the first, so it is that one's check which must cover them.
  bool isAlike(const Access& a, const Access& b) const {
    return !groups_.contains(b.op) && a.op->opcode() == b.op->opcode() && a.type == b.type && mostFields(b) > 1 &&
           areEqual(a.base, b.base) && (!a.op->is(Opcode::Load) || isChecked(*a.op) == isChecked(*b.op));
  }

  size_t leaderOf(const std::vector<size_t>& members) const {
    return accesses_[members[0]].op->is(Opcode::Load) ? std::ranges::min(members) : std::ranges::max(members);
  }

  /// Whether each member may pass all that stands between it and the leader, or has been moved there.
  bool canMeet(const std::vector<size_t>& members) const {
    size_t leader = leaderOf(members);
    for (size_t member : members) {
      for (size_t i = member - std::min(member, 2 * kWindow); i < std::min(member + 2 * kWindow, accesses_.size());
           ++i) {
        const Access& other = accesses_[i];
        bool isPassed = i != member && other.from <= std::max(member, leader) && std::min(member, leader) <= other.to;
        if (isPassed && !commute(accesses_[member], other)) return false;
      }
    }
    return true;
  }

  std::vector<Access> accesses_;
  const LanePatterns& patterns_;
  AccessGroups& groups_;
};

/// Joins the scatters between which there is nothing but other additions.
void joinScatters(const std::vector<Access>& stretch, const LanePatterns& patterns, AccessGroups& groups) {
  AccessGroup* previous = nullptr;
  for (const Access& access : stretch) {
    AccessGroup& group = groups.at(access.op);
    bool isScattered = patterns.of(access.op->operand(0)).kind == LanePattern::Kind::Varying;
    if (!isAccumulation(*access.op) || (previous && previous->scatters->size() == kMostScatters)) previous = nullptr;
    if (!isAccumulation(*access.op) || !isScattered || group.fields[group.leader] != access.op) continue;
    group.scatters.emplace();
    if (previous) std::swap(group.scatters, previous->scatters);
    group.scatters->push_back(access.op);
    previous = &group;
  }
}

void groupRegion(const Region& region, const LanePatterns& patterns, AccessGroups& groups) {
  std::vector<Access> stretch;
  auto endStretch = [&] {
    Grouper(stretch, patterns, groups).run();
    joinScatters(std::exchange(stretch, {}), patterns, groups);
  };
  for (const Op& op : region) {
    if (op.is(Opcode::CheckBounds)) continue;
    bool isAccess = op.isAccess();
    trait::Set traits = deepTraits(op);
    bool isBoundary =
        (traits & (trait::Orders | trait::Acts)) || (!isAccess && (traits & (trait::Reads | trait::Writes)));
    if (isBoundary) endStretch();
    if (isAccess) stretch.emplace_back(op);
    if (isBoundary) endStretch();
    for (const auto& nested : op.regions()) groupRegion(*nested, patterns, groups);
  }
  endStretch();
}

}  // namespace

AccessGroups groupAccesses(const Function& kernel, const LanePatterns& patterns) {
  AccessGroups groups;
  groupRegion(kernel.body(), patterns, groups);
  return groups;
}

}  // namespace unweave::cpu
