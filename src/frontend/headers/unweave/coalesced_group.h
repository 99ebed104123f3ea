// The rest of cooperative_groups.h: groups of any lanes of a warp, and what a group does as one.
#pragma once

namespace cooperative_groups {

class coalesced_group {
 public:
  UNWEAVE_DEVICE explicit coalesced_group(unsigned lanes) : lanes_(lanes) {}
  template <unsigned Size>
  UNWEAVE_DEVICE coalesced_group(const thread_block_tile<Size>&) : lanes_(__uw::tileMask(Size)) {}

  UNWEAVE_DEVICE void sync() const { __syncwarp(lanes_); }
  UNWEAVE_DEVICE unsigned thread_rank() const { return rankOf(__uw::rankInBlock() % warpSize); }
  UNWEAVE_DEVICE unsigned num_threads() const { return __popc(lanes_); }
  UNWEAVE_DEVICE unsigned size() const { return num_threads(); }

  template <class T>
  UNWEAVE_DEVICE T shfl(T value, unsigned rank) const {
    return fromLane(value, laneOf(rank % size()));
  }
  template <class T>
  UNWEAVE_DEVICE T shfl_up(T value, unsigned distance) const {
    return shfl(value, distance <= thread_rank() ? thread_rank() - distance : thread_rank());
  }
  template <class T>
  UNWEAVE_DEVICE T shfl_down(T value, unsigned distance) const {
    return shfl(value, distance < size() - thread_rank() ? thread_rank() + distance : thread_rank());
  }

  UNWEAVE_DEVICE int any(int predicate) const { return __any_sync(lanes_, predicate); }
  UNWEAVE_DEVICE int all(int predicate) const { return __all_sync(lanes_, predicate); }
  UNWEAVE_DEVICE unsigned ballot(int predicate) const { return ranksOf(__ballot_sync(lanes_, predicate)); }
  template <class T>
  UNWEAVE_DEVICE unsigned match_any(T value) const {
    return ranksOf(__match_any_sync(lanes_, value));
  }

  template <class Label>
  UNWEAVE_DEVICE coalesced_group __withLabel(Label label) const {
    return coalesced_group(__match_any_sync(lanes_, label));
  }

  /// Combines the values of the first `count` threads, or gives this thread's own if that is 0.
  template <class T, class Combine>
  UNWEAVE_DEVICE T __combine(T value, Combine combine, unsigned count) const {
    T result = value;
    unsigned rank = 0;
    for (unsigned lanes = lanes_; lanes; lanes &= lanes - 1, ++rank) {
      T other = fromLane(value, __ffs(lanes) - 1);
      if (rank < count) result = rank == 0 ? other : T(combine(result, other));
    }
    return result;
  }

 private:
  template <class T>
  UNWEAVE_DEVICE T fromLane(T value, int lane) const {
    return __uw::shuffleScalars(value, [&](auto scalar) { return __shfl_sync(lanes_, scalar, lane); });
  }
  UNWEAVE_DEVICE unsigned rankOf(unsigned lane) const { return __popc(lanes_ & ((1u << lane) - 1)); }
  UNWEAVE_DEVICE int laneOf(unsigned rank) const {
    unsigned lanes = lanes_;
    while (rank--) lanes &= lanes - 1;
    return __ffs(lanes) - 1;
  }
  UNWEAVE_DEVICE unsigned ranksOf(unsigned lanes) const {
    unsigned ranks = 0;
    for (; lanes; lanes &= lanes - 1) ranks |= 1u << rankOf(__ffs(lanes) - 1);
    return ranks;
  }

  unsigned lanes_;
};

UNWEAVE_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <class Label>
UNWEAVE_DEVICE coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return parent.__withLabel(label);
}
UNWEAVE_DEVICE coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return parent.__withLabel(side);
}
UNWEAVE_DEVICE coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  return parent.__withLabel(parent.thread_rank() / size);
}

template <class T, class Combine>
UNWEAVE_DEVICE T reduce(const coalesced_group& group, T value, Combine combine) {
  return group.__combine(value, combine, warpSize);
}
template <class T, class Combine = plus<T>>
UNWEAVE_DEVICE T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  return group.__combine(value, combine, group.thread_rank() + 1);
}
template <class T, class Combine = plus<T>>
UNWEAVE_DEVICE T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  T earlier = group.__combine(value, combine, group.thread_rank());
  return group.thread_rank() == 0 ? T{} : earlier;
}

template <class Group, class Function, class... Arguments>
UNWEAVE_DEVICE void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}
template <class Group, class Function, class... Arguments>
UNWEAVE_DEVICE auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
  decltype(function(static_cast<Arguments&&>(arguments)...)) result{};
  if (group.thread_rank() == 0) result = function(static_cast<Arguments&&>(arguments)...);
  return group.shfl(result, 0);
}

/// The copy is done at once, so waiting for it is just a barrier.
template <class Group, class T>
UNWEAVE_DEVICE void memcpy_async(const Group& group, T* to, const T* from, size_t bytes) {
  if (bytes % sizeof(T) != 0) __uw_fail("memcpy_async must copy whole elements", "");
  for (size_t i = group.thread_rank(); i < bytes / sizeof(T); i += group.size()) to[i] = from[i];
}
template <class Group, class T>
UNWEAVE_DEVICE void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  memcpy_async(group, to, from, min(room, count) * sizeof(T));
}
template <class Group>
UNWEAVE_DEVICE void wait(const Group& group) {
  group.sync();
}
template <unsigned, class Group>
UNWEAVE_DEVICE void wait_prior(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
