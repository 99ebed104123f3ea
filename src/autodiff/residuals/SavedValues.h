#pragma once

#include "analysis/memory/PointsTo.h"
#include "autodiff/residuals/Agreement.h"
#include "autodiff/residuals/Residuals.h"

namespace unweave::autodiff {

/// The values that one launch saves for its backward kernel. It names them by their places, and so serves any copy of
/// the launch that has the same operations, apart from those that only write and any that stand in front.
class SavedValues {
 public:
  /// One for each launch of the entry, in order. They save nothing unless `areAllowed`.
  static std::vector<SavedValues> ofLaunches(const ir::Function& entry, const Request& request,
                                             std::vector<Residual>& residuals, bool areAllowed);

  /// Calls `reverse`, which turns a function that is just the launch into its backward function. Then chooses what to
  /// save, and has the replay load that if it is there. Call it at most once.
  void chooseAround(ir::Function& function, const std::function<void()>& reverse);

  /// Has a launch of the forward function store what was chosen.
  void emitStores(ir::Op& launch, std::vector<Demand>& demands) const;

 private:
  /// Stands for the trip count of a loop, in place of the index of a result.
  static constexpr unsigned kTripCount = ~0U;

  struct Candidate {
    size_t place;  ///< Of its operation.
    unsigned result;
    SharedBy sharedBy;
  };
  /// The values of one type that the same groups share. A block has a run of it for each, with an item for each group.
  struct Array {
    unsigned residual;
    ir::Type type;
    ThreadGroup group;
    std::vector<Candidate> values;
  };
  class Layout;

  SavedValues(const Request& request, std::vector<Residual>& residuals) : request_(&request), residuals_(&residuals) {}

  void findCandidates(const ir::Op& launch, const analysis::PointsTo& pointsTo,
                      const std::function<bool(const ir::Value*)>& isComputed);
  std::vector<ir::Op*> placesIn(const ir::Op& launch) const;
  void choose(ir::Op& launch, const std::unordered_map<const ir::Value*, const Candidate*>& candidates);
  /// Returns the array that it goes to, and its number there.
  std::pair<size_t, size_t> assign(const ir::Value* value, const Candidate& candidate);

  const Request* request_;
  std::vector<Residual>* residuals_;
  size_t numPlaces_ = 0;
  std::vector<Candidate> candidates_;
  std::vector<Array> arrays_;
};

/// Deletes from a forward function the work that was added to the entry for the sake of its derivative.
void removeWorkForDerivatives(ir::Function& forward);

}  // namespace unweave::autodiff
