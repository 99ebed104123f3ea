#include "frontend/parse/Files.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

namespace unweave::frontend {
namespace {

constexpr off_t LargestFile = 64 << 20;

Files::Item lookAt(const std::string& path) {
  using enum Files::Kind;
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return {errno == ENOENT || errno == ENOTDIR ? Missing : Other};
  Files::Item item{S_ISDIR(status.st_mode) ? Folder : Other, "", {status.st_dev, status.st_ino}};
  if (!S_ISREG(status.st_mode) || status.st_size > LargestFile) return item;
  item.contents.resize(status.st_size);
  if (std::ifstream(path, std::ios::binary).read(item.contents.data(), status.st_size)) item.kind = File;
  return item;
}

size_t hashOf(const Files::Item& item) { return std::hash<std::string>()(item.contents); }

}  // namespace

const Files::Item& Files::at(const std::string& path) {
  std::scoped_lock lock(mutex_);
  auto found = items_.find(path);
  return found != items_.end() ? found->second : items_[path] = lookAt(path);
}

std::vector<Files::Observation> Files::observations() const {
  std::scoped_lock lock(mutex_);
  std::vector<Observation> all;
  all.reserve(items_.size());
  for (const auto& [path, item] : items_) all.push_back({path, item.kind, item.contents.size(), hashOf(item)});
  return all;
}

bool Files::agreesWith(const std::vector<Observation>& observations) {
  return std::ranges::all_of(observations, [&](const Observation& seen) {
    if (seen.kind == Kind::Other) return false;
    const Item& item = at(seen.path);
    return item.kind == seen.kind && item.contents.size() == seen.size && hashOf(item) == seen.hash;
  });
}

}  // namespace unweave::frontend
