// What has been compiled, kept from one process to the next. Any number of them may use it at once, and whatever goes
// wrong with it only makes a miss. docs/python.md says where it is and how large.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace unweave::runtime {

/// Empty if there is to be no cache.
std::filesystem::path cacheFolder();

/// What this very build of unweave last stored under the key.
std::optional<std::string> loadFromCache(std::string_view key);
void storeInCache(std::string_view key, std::string_view value);

/// Loads the value, or else makes and stores it.
std::string cached(std::string_view key, const std::function<std::string()>& make);

}  // namespace unweave::runtime
