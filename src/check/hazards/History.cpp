#include "check/hazards/History.h"

#include <utility>

namespace unweave::check {
namespace {

constexpr uint64_t kPageSize = 1024;

bool conflict(manner::Set a, manner::Set b, bool isInOneBlock) {
  using namespace manner;
  bool isInScope = isInOneBlock || !((a | b) & BlockScope);
  bool synchronise = isInScope && ((a | b) & Atomic) && (a & (Atomic | Volatile)) && (b & (Atomic | Volatile));
  return ((a | b) & Writes) && !synchronise;
}

bool isStore(manner::Set manner) { return (manner & manner::Writes) && (manner & manner::HoldsValue); }

}  // namespace

std::span<const Rival> History::add(const Access& access, manner::Set manner, bool changes) {
  rivals_.clear();
  Event now = ordering_.now(access.thread);
  unsigned wordSize = 1U << std::countr_zero(access.address | access.size);
  for (uint64_t address = access.address; address < access.address + access.size; address += wordSize) {
    Link& list = listAt(address, wordSize);
    Entry present{&access.op, now.time, now.warp, false, manner, ordering_.phase(), now.block, now.lanes, 0};
    if (!(manner & manner::Writes) && followsOwnStore(list, present)) present.manner |= manner::HoldsValue;
    findRivals(list, present, access.thread, changes);
    insert(list, present, access.thread);
  }
  return rivals_;
}

void History::clear() {
  pages_.clear();
  lastPage_ = {};
  entries_.clear();
  unused_ = 0;
}

History::Link History::allocate(const Entry& entry) {
  if (!unused_) {
    entries_.push_back(entry);
    return entries_.size();
  }
  Link link = std::exchange(unused_, at(unused_).next);
  at(link) = entry;
  return link;
}

History::Link History::copyOf(Link list) {
  Link copy = list;
  for (Link* link = &copy; *link; link = &at(*link).next) *link = allocate(at(*link));
  return copy;
}

/// Makes the page's words no larger than `wordSize`, and sets that to their size.
History::Link& History::listAt(uint64_t address, unsigned& wordSize) {
  if (!lastPage_.second || lastPage_.first != address / kPageSize)
    lastPage_ = {address / kPageSize, &pages_[address / kPageSize]};
  Page& page = *lastPage_.second;
  if (page.lists.empty()) page = {wordSize, std::vector<Link>(kPageSize / wordSize)};
  if (wordSize < page.wordSize) {
    std::vector<Link> lists;
    for (Link list : page.lists)
      for (unsigned part = 0; part < page.wordSize / wordSize; ++part) lists.push_back(part ? copyOf(list) : list);
    page = {wordSize, std::move(lists)};
  }
  wordSize = page.wordSize;
  return page.lists[address % kPageSize >> std::countr_zero(wordSize)];
}

bool History::followsOwnStore(Link list, const Entry& present) {
  for (Link link = list; link; link = at(link).next) {
    const Entry& past = at(link);
    if (isStore(past.manner) && !past.isStale && past.block == present.block && past.warp == present.warp &&
        (past.lanes & present.lanes))
      return true;
  }
  return false;
}

void History::findRivals(Link list, const Entry& present, Thread thread, bool changes) {
  for (Link link = list; link; link = at(link).next) {
    Entry& past = at(link);
    if (changes && (past.manner & manner::HoldsValue)) past.isStale = true;
    bool holdSameValue = (past.manner & present.manner & manner::HoldsValue) && !past.isStale;
    if (holdSameValue || !conflict(past.manner, present.manner, past.block == present.block)) continue;
    if (Lanes lanes = ordering_.concurrent(past.event(), thread))
      rivals_.push_back(
          {past.op, past.block, threadAt(past.warp, std::countr_zero(lanes)), past.phase == present.phase});
  }
}

void History::insert(Link& list, const Entry& present, Thread thread) {
  bool hasStale = false, hasEarlierBlock = false, isMerged = false;
  uint32_t otherWarps = 0;
  auto isNeeded = [&](Entry& past) {
    if (past.manner != present.manner || past.op->location.line != present.op->location.line) return true;
    if (past.isStale) return !std::exchange(hasStale, true);
    if (past.block != present.block) return !std::exchange(hasEarlierBlock, true);
    if (past.warp == present.warp && past.time == present.time) {
      past.lanes |= present.lanes;
      return isMerged = true;
    }
    past.lanes = ordering_.concurrent(past.event(), thread);
    if (past.lanes && past.warp != present.warp) otherWarps |= 1U << past.warp;
    return past.lanes != 0;
  };
  for (Link* link = &list; *link;) {
    Entry& past = at(*link);
    if (isNeeded(past)) {
      link = &past.next;
      continue;
    }
    Link dropped = std::exchange(*link, past.next);
    past.next = std::exchange(unused_, dropped);
  }

  if (isMerged || (std::popcount(otherWarps) >= 2 && !isStore(present.manner))) return;
  Link link = allocate(present);
  at(link).next = std::exchange(list, link);
}

}  // namespace unweave::check
