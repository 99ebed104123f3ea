// An entry is one file: a checksum, the whole key, and the value. It is written under another name and then renamed, so
// a reader sees all of it or nothing, and no lock is needed. The files are spread over shards, each with its share of
// the size, so that a writer has only a few to look at when it removes those that were used longest ago.
#include "runtime/DiskCache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <vector>

#include "runtime/BuildId.h"
#include "runtime/Interrupt.h"

namespace unweave::runtime {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShards = 64;
constexpr size_t kDefaultMegabytes = 512;
constexpr size_t kBlockBytes = 4096;
constexpr size_t kChecksumDigits = 16;
/// Nothing else is ever removed, whatever the folder holds.
constexpr std::string_view kPrefix = "unweave-";

class File {
 public:
  explicit File(int descriptor) : descriptor(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }

  const int descriptor;
};

size_t hashOf(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

std::string checksumOf(std::string_view bytes) { return fmt::format("{:0{}x}", hashOf(bytes), kChecksumDigits); }

std::string labelFor(std::string_view key) { return fmt::format("{} {} {}", buildId(), key.size(), key); }

fs::path fileFor(const fs::path& folder, std::string_view label) {
  return folder / fmt::format("{:02}", hashOf(label) % kShards) / fmt::format("{}{}", kPrefix, checksumOf(label));
}

size_t bytesPerShard() {
  const char* given = std::getenv("UNWEAVE_CACHE_MB");
  std::string_view text = given ? given : "";
  uint32_t megabytes = kDefaultMegabytes;
  std::from_chars(text.begin(), text.end(), megabytes);
  return (size_t{megabytes} << 20) / kShards;
}

/// It holds machine code, so a file that another user could have written is not read.
bool isTrusted(const struct stat& status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool writeAll(const File& file, std::string_view contents) {
  while (!contents.empty()) {
    ssize_t written = write(file.descriptor, contents.data(), contents.size());
    if (written <= 0) return false;
    contents.remove_prefix(written);
  }
  return true;
}

bool writeAtomically(const fs::path& path, std::string_view contents) {
  std::string draft = path.string() + ".XXXXXX";
  File file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.descriptor < 0) return false;
  bool isDone = writeAll(file, contents) && rename(draft.c_str(), path.c_str()) == 0;
  if (!isDone) unlink(draft.c_str());
  return isDone;
}

/// The draft of a writer that was killed goes as any entry does.
void trim(const fs::path& shard, size_t limit) {
  struct Item {
    std::pair<time_t, long> used;
    size_t bytes;
    fs::path path;
  };
  std::vector<Item> items;
  std::error_code problem;
  for (fs::directory_iterator at(shard, problem); !problem && at != fs::directory_iterator(); at.increment(problem)) {
    struct stat status = {};
    if (!at->path().filename().native().starts_with(kPrefix) || lstat(at->path().c_str(), &status) != 0) continue;
    size_t blocks = (status.st_size + kBlockBytes - 1) / kBlockBytes;
    items.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, blocks * kBlockBytes, at->path()});
  }
  std::ranges::sort(items, std::greater(), &Item::used);
  for (size_t total = 0; const Item& item : items) {
    total += item.bytes;
    if (total > limit) unlink(item.path.c_str());
  }
}

}  // namespace

fs::path cacheFolder() {
  if (buildId().empty()) return {};
  if (const char* given = std::getenv("UNWEAVE_CACHE_DIR")) return given;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches == '/') return fs::path(caches) / "unweave";
  const char* home = std::getenv("HOME");
  return home && *home ? fs::path(home) / ".cache/unweave" : fs::path();
}

std::optional<std::string> loadFromCache(std::string_view key) {
  fs::path folder = cacheFolder();
  if (folder.empty()) return std::nullopt;
  std::string label = labelFor(key);
  File file(open(fileFor(folder, label).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (fstat(file.descriptor, &status) != 0 || !isTrusted(status)) return std::nullopt;
  size_t size = status.st_size;
  if (size < kChecksumDigits || size > bytesPerShard()) return std::nullopt;
  std::string contents(size, '\0');
  if (read(file.descriptor, contents.data(), size) != status.st_size) return std::nullopt;
  std::string_view body = std::string_view(contents).substr(kChecksumDigits);
  if (!contents.starts_with(checksumOf(body)) || !body.starts_with(label)) return std::nullopt;
  futimens(file.descriptor, nullptr);
  return std::string(body.substr(label.size()));
}

void storeInCache(std::string_view key, std::string_view value) {
  fs::path folder = cacheFolder();
  if (folder.empty()) return;
  std::string body = labelFor(key);
  fs::path path = fileFor(folder, body);
  body += value;
  if (kChecksumDigits + body.size() > bytesPerShard()) return;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (writeAtomically(path, checksumOf(body) + body)) trim(path.parent_path(), bytesPerShard());
}

std::string cached(std::string_view key, const std::function<std::string()>& make) {
  if (std::optional<std::string> found = loadFromCache(key)) return std::move(*found);
  InterruptPoll()();
  std::string value = make();
  storeInCache(key, value);
  return value;
}

}  // namespace unweave::runtime
