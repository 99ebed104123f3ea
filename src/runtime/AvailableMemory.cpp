#include "runtime/AvailableMemory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

namespace unweave::runtime {
namespace {

using std::filesystem::path;

/// Where one version of control groups keeps what.
struct Hierarchy {
  std::string_view controller;  ///< As it stands in /proc/self/cgroup.
  const char *folder, *limit, *usage, *cache;
};

constexpr Hierarchy kHierarchies[] = {
    {"::/", "sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"},
    // Past this one the group is throttled almost to a halt.
    {"::/", "sys/fs/cgroup", "memory.high", "memory.current", "inactive_file"},
    {":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"}};

/// The number after the word `key`, or without one the first.
std::optional<size_t> numberIn(const path& file, std::string_view key = "") {
  std::ifstream in(file);
  for (std::string word; word != key && in >> word;) {
  }
  size_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

size_t roomUnder(size_t limit, size_t used) { return limit - std::min(limit, used); }

size_t bytesIn(const path& file, std::string_view key) { return numberIn(file, key).value_or(0) * 1024; }

/// `usage` is the line of /proc/self/status that counts against the limit.
size_t roomUnderUlimit(const path& root, int resource, std::string_view usage) {
  rlimit limit = {};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  return roomUnder(limit.rlim_cur, bytesIn(root / "proc/self/status", usage));
}

size_t roomToCommit(const path& root) {
  constexpr size_t kNeverOvercommit = 2;
  if (numberIn(root / "proc/sys/vm/overcommit_memory") != kNeverOvercommit) return SIZE_MAX;
  return roomUnder(bytesIn(root / "proc/meminfo", "CommitLimit:"), bytesIn(root / "proc/meminfo", "Committed_AS:"));
}

/// The least room in a group and those above it.
size_t roomIn(const path& root, const Hierarchy& hierarchy, const path& group) {
  size_t room = group.empty() ? SIZE_MAX : roomIn(root, hierarchy, group.parent_path());
  path folder = root / hierarchy.folder / group;
  std::optional<size_t> limit = numberIn(folder / hierarchy.limit);
  if (!limit) return room;
  size_t used = numberIn(folder / hierarchy.usage).value_or(0);
  used -= std::min(used, numberIn(folder / "memory.stat", hierarchy.cache).value_or(0));
  return std::min(room, roomUnder(*limit, used));
}

}  // namespace

size_t availableMemory(const path& root) {
  std::optional<size_t> kilobytes = numberIn(root / "proc/meminfo", "MemAvailable:");
  size_t bytes = kilobytes ? *kilobytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  bytes = std::min({bytes, roomToCommit(root), roomUnderUlimit(root, RLIMIT_AS, "VmSize:"),
                    roomUnderUlimit(root, RLIMIT_DATA, "VmData:")});
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const Hierarchy& hierarchy : kHierarchies)
      if (size_t at = line.find(hierarchy.controller); at != std::string::npos)
        bytes = std::min(bytes,
                         roomIn(root, hierarchy, path(line.substr(at + hierarchy.controller.size())).relative_path()));
  }
  return bytes;
}

}  // namespace unweave::runtime
