#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace unweave::frontend {

/// The machine's files as one source first saw them. Every parse of that source sees the same, and what came of one is
/// right for any other snapshot that agrees on the paths that were looked at, the missing ones too.
class Files {
 public:
  /// What is kept in a cache is checked against its observations instead.
  static constexpr bool IsLeftOutOfArchives = true;

  /// Other is what cannot be kept: a device, a pipe, a file that is huge or cannot be read.
  enum class Kind : uint8_t { Missing, Folder, File, Other };

  struct Item {
    Kind kind = Kind::Missing;
    std::string contents;
    std::pair<uint64_t, uint64_t> identity;  ///< The device and the inode.
  };

  struct Observation {
    std::string path;
    Kind kind;
    size_t size;
    size_t hash;
  };

  /// It stays where it is.
  const Item& at(const std::string& path);

  std::vector<Observation> observations() const;
  bool agreesWith(const std::vector<Observation>& observations);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Item> items_;
};

}  // namespace unweave::frontend
