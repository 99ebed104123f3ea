// Names the parts of arrays that a thread goes over again and again, so that each can be followed like a variable.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "autodiff/shift/Addresses.h"

namespace unweave::autodiff {

/// A section is what one access reaches in one thread. A loop *walks* an array if each of its iterations has an element
/// to itself, and the section is then all of those. So these two loops have the same one:
///
///   for (i = lane; i < n; i += 32) y[i] = exp(x[i] - m);
///   for (i = lane; i < n; i += 32) y[i] *= inverse;
///
/// An element of a local array at a constant index is a section too, and a walk of constant length is a list of those.
class Sections {
 public:
  using Id = unsigned;
  using Ids = std::vector<Id>;

  Sections(const ir::Region& kernel, const Addresses& addresses);

  /// None for an access that is newer than this.
  const Ids& of(const ir::Op& access) const;
  /// A section that no store replaces. It stands for what the given one was in other iterations.
  Id earlierOf(Id id) const { return id + sections_.size(); }
  bool isEarlier(Id id) const { return id >= sections_.size(); }
  /// Some access that reaches it.
  const ir::Op& accessTo(Id id) const { return *(*this)[id].access; }

  bool mayOverlap(Id a, Id b) const;
  bool covers(Id whole, Id part) const;
  /// Whether no thread reads there what another wrote.
  bool isPrivate(Id id) const;
  /// Whether it is another one in each iteration of a loop.
  bool movesWith(Id id, const ir::Op& loop) const;
  /// Whether the body of a loop stores to it on a walk, or an arm of a branch under a condition that is part of it.
  bool belongsTo(Id id, const ir::Region& region) const { return owned_.contains({id, &region}); }

 private:
  class Finder;

  struct Section {
    const ir::Op* access;
    unsigned base;  ///< The number of the address, without a constant offset.
    int64_t offset, bytes;
    std::set<std::pair<unsigned, bool>> guards;  ///< The numbers of conditions, and their truths.
    ir::Values inputs;                           ///< What all these numbers depend on.
  };

  const Section& operator[](Id id) const { return sections_[id % sections_.size()]; }
  bool areApart(const Section& a, const Section& b) const;

  const Addresses& addresses_;
  bool threadsMeet_;
  std::vector<Section> sections_;
  std::unordered_map<const ir::Op*, Ids> ids_;
  std::map<unsigned, int64_t> alignments_;  ///< Of bases.
  std::set<std::pair<Id, const ir::Region*>> owned_;
};

}  // namespace unweave::autodiff
