// The weights of what memory holds, at one place in a kernel.
#pragma once

#include "autodiff/shift/Lanes.h"
#include "autodiff/shift/Sections.h"
#include "autodiff/shift/Weight.h"

namespace unweave::autodiff {

class Contents {
 public:
  /// Gives the weight after two ways have met, from that on each.
  using Join = std::function<Weight(const Weight&, const Weight&)>;

  Contents(const Sections& sections, const Lanes& lanes, const Addresses& addresses)
      : sections_(&sections), lanes_(&lanes), addresses_(&addresses) {}

  Weight read(const ir::Op& access) const;
  void write(const ir::Op& access, const Weight& weight);
  /// Of all that has been written to an array and may still be there.
  Weight leftIn(const ir::Value* array) const;

  /// At the start of an arm or an iteration. The threads that stay outside keep these contents, which must last.
  Contents inside(const ir::Op& control) const;
  /// After a branch, from what its arms make of these contents.
  Contents after(const ir::Op& branch, const Contents& ifTrue, const Contents& ifFalse, const Join& join) const;
  /// At the start of any iteration of a loop, from what was there before it and at the end of an iteration.
  static Contents around(const ir::Op& loop, const Contents& before, Contents atEnd, const Join& join);
  /// Turns the contents at the start of any iteration into those after the loop. `leave` does so for one weight.
  void leave(const ir::Op& loop, const Contents& atEnd, const std::function<Weight(const Weight&)>& leave);

  /// Gives up on whatever differs from an earlier guess, so that a search for the contents around a loop ends.
  void widen(const Contents& guess);
  bool operator==(const Contents& other) const { return facts_ == other.facts_; }

 private:
  using Id = Sections::Id;

  /// Of the elements that were last written through one section.
  struct Fact {
    Weight weight = Weight::Kind::Unset;
    bool isWhole = false;            ///< That goes for all its elements, and this thread wrote them.
    const ir::Op* writer = nullptr;  ///< The last store, or the branch or loop that may have had one.

    bool operator==(const Fact&) const = default;
  };

  Fact factOf(Id id) const;
  Weight read(Id id) const;
  Fact merged(Id id, const ir::Op& control, const Contents& other, const Join& join) const;

  const Sections* sections_;
  const Lanes* lanes_;
  const Addresses* addresses_;
  std::map<Id, Fact> facts_;
  const Contents* bystanders_ = nullptr;  ///< What the threads that have not come this way have left.
};

}  // namespace unweave::autodiff
