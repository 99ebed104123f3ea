#include "check/hazards/Ordering.h"

#include <utility>

namespace unweave::check {
namespace {

constexpr Thread kWholeBlock = UINT16_MAX;

uint64_t strandOf(uint32_t block, Thread thread) { return uint64_t{block} << 16 | thread; }

}  // namespace

void Ordering::Log::add(Time now, Time upTo) {
  if (upTo > knownAt(now)) entries_.emplace_back(now, upTo);
}

Time Ordering::Log::knownAt(Time when) const {
  auto later = std::ranges::upper_bound(entries_, when, {}, &std::pair<Time, Time>::first);
  return later == entries_.begin() ? 0 : later[-1].second;
}

void Ordering::merge(View& into, const View& from) {
  for (auto [channel, time] : from) into[channel] = std::max(into[channel], time);
}

Lanes Ordering::concurrent(const Event& event, Thread thread) const {
  Lanes lanes = event.lanes;
  if (event.block == block_) {
    if (event.time < lastBarrier_) return 0;
    if (event.warp == warpOf(thread)) {
      forEachThread(event.warp, event.lanes, [&](Thread actor) {
        if (actor == thread || event.time < threads_[thread].lanes[laneOf(actor)]) lanes &= ~laneBit(actor);
      });
    }
  }
  if (blockView_.empty() && threads_[thread].view.empty()) return lanes;
  forEachThread(event.warp, lanes, [&](Thread actor) {
    if (isPublishedTo(thread, event, actor)) lanes &= ~laneBit(actor);
  });
  return lanes;
}

bool Ordering::isPublishedTo(Thread reader, const Event& event, Thread actor) const {
  std::vector<std::pair<const Channel*, Time>> queue(blockView_.begin(), blockView_.end());
  queue.insert(queue.end(), threads_[reader].view.begin(), threads_[reader].view.end());
  View visited;
  for (size_t next = 0; next < queue.size(); ++next) {
    auto [channel, readAt] = queue[next];
    if (readAt <= std::max(event.time, visited[channel])) continue;
    visited[channel] = readAt;
    for (Thread strand : {actor, kWholeBlock}) {
      auto log = channel->strands.find(strandOf(event.block, strand));
      if (log != channel->strands.end() && event.time < log->second.knownAt(readAt)) return true;
    }
    for (const auto& [other, log] : channel->relayed) queue.emplace_back(other, log.knownAt(readAt));
  }
  return false;
}

void Ordering::beginBlock(uint32_t block) {
  phase_ = 0;
  block_ = block;
  lastBarrier_ = ++now_;
  lastFence_ = fenceBeforeBarrier_ = {};
  hasBlockFence_ = false;
  blockView_.clear();
  for (ThreadState& thread : threads_) {
    thread.fence = {};
    thread.view.clear();
  }
}

void Ordering::barrier() {
  ++phase_;
  lastBarrier_ = ++now_;
  fenceBeforeBarrier_ = lastFence_;
  if (channels_.empty() && !hasBlockFence_) return;
  for (ThreadState& thread : threads_) {
    merge(blockView_, thread.view);
    thread.view.clear();
  }
}

void Ordering::warpBarrier(unsigned warp, Lanes lanes) {
  ++now_;
  ThreadState joint;
  forEachThread(warp, lanes, [&](Thread thread) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      joint.lanes[lane] = std::max(joint.lanes[lane], threads_[thread].lanes[lane]);
    joint.lanes[laneOf(thread)] = now_;
    merge(joint.view, threads_[thread].view);
  });
  forEachThread(warp, lanes, [&](Thread thread) {
    threads_[thread].lanes = joint.lanes;
    threads_[thread].view = joint.view;
  });
}

void Ordering::fence(Threads threads, Scope scope) {
  lastFence_.pass(scope, ++now_);
  hasBlockFence_ |= scope == Scope::Block;
  for (Thread thread : threads) threads_[thread].fence.pass(scope, now_);
}

void Ordering::acquire(Thread thread, uint64_t address) {
  View& view = threads_[thread].view;
  if (auto channel = channels_.find(address); channel != channels_.end()) view[&channel->second] = now_;
  if (auto own = blockChannels_.find({block_, address}); own != blockChannels_.end()) view[&own->second] = now_;
}

void Ordering::release(Thread thread, uint64_t address) {
  if (lastFence_[Scope::Device] != 0) publish(thread, Scope::Device, channels_[address]);
  if (hasBlockFence_) publish(thread, Scope::Block, blockChannels_[{block_, address}]);
}

/// What is known to this thread and has been fenced: by this thread, or before it became known.
void Ordering::publish(Thread thread, Scope scope, Channel& channel) {
  ++now_;
  const ThreadState& state = threads_[thread];
  auto log = [&](Thread strand, Time known, Time fenced) {
    if (Time upTo = std::min(known, std::max(state.fence[scope], fenced)))
      channel.strands[strandOf(block_, strand)].add(now_, upTo);
  };
  log(thread, now_, 0);
  log(kWholeBlock, lastBarrier_, fenceBeforeBarrier_[scope]);
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    Thread other = threadAt(warpOf(thread), lane);
    if (state.lanes[lane] > lastBarrier_) log(other, state.lanes[lane], threads_[other].fence[scope]);
  }
  for (const View* view : {&state.view, &std::as_const(blockView_)})
    for (auto [other, readAt] : *view)
      if (other != &channel) channel.relayed[other].add(now_, readAt);
}

}  // namespace unweave::check
