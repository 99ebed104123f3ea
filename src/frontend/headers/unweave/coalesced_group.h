// The rest of cooperative_groups.h: groups of any lanes of a warp, and what a group does as one.
#pragma once

namespace cooperative_groups {

class coalesced_group : public thread_group {
 public:
  UNWEAVE_DEVICE explicit coalesced_group(unsigned lanes) : thread_group(__Lanes, lanes) {}
  template <unsigned Size, class Parent>
  UNWEAVE_DEVICE coalesced_group(const thread_block_tile<Size, Parent>&) : coalesced_group(__uw::tileMask(Size)) {}

  UNWEAVE_DEVICE unsigned thread_rank() const { return __uw::rankAmong(lanes_); }
  UNWEAVE_DEVICE unsigned num_threads() const { return __popc(lanes_); }
  UNWEAVE_DEVICE unsigned size() const { return num_threads(); }

  template <class T>
  UNWEAVE_DEVICE T shfl(T value, unsigned rank) const {
    int lane = __ffs(__uw::withoutFirst(lanes_, rank % size())) - 1;
    return __uw::mapScalars(value, [&](auto scalar) { return __shfl_sync(lanes_, scalar, lane); });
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
  UNWEAVE_DEVICE int all(int predicate) const { return __ballot_sync(lanes_, predicate) == lanes_; }
  UNWEAVE_DEVICE unsigned ballot(int predicate) const { return ranksOf(__ballot_sync(lanes_, predicate)); }
  template <class T>
  UNWEAVE_DEVICE unsigned match_any(T value) const {
    return ranksOf(__match_any_sync(lanes_, value));
  }

  template <class Label>
  UNWEAVE_DEVICE coalesced_group __withLabel(Label label) const {
    return coalesced_group(__match_any_sync(lanes_, label));
  }
  UNWEAVE_DEVICE coalesced_group __part(unsigned size) const { return coalesced_group(lanesOfTile(size)); }

 private:
  UNWEAVE_DEVICE unsigned ranksOf(unsigned lanes) const {
    unsigned ranks = 0;
    for (; lanes; lanes &= lanes - 1) ranks |= 1u << __uw::rankAmong(lanes_, __ffs(lanes) - 1);
    return ranks;
  }
};

UNWEAVE_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <class Label>
UNWEAVE_DEVICE coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return parent.__withLabel(label);
}
UNWEAVE_DEVICE coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return parent.__withLabel(side);
}
template <class Group, char (*)[__is_same(Group, coalesced_group) ? 1 : -1] = nullptr>
UNWEAVE_DEVICE coalesced_group tiled_partition(const Group& parent, unsigned size) {
  return parent.__part(size);
}

/// The order of the operands is NVIDIA's, which depends on whether the group is a whole warp.
template <class T, class Combine>
UNWEAVE_DEVICE T reduce(const coalesced_group& group, T value, Combine combine) {
  if (group.size() == warpSize) return reduce(__tile<warpSize>(), value, combine);
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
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
