#pragma once

#include <list>
#include <mutex>
#include <utility>

namespace unweave::driver {

/// Remembers what was made for each of a few keys. Threads may share it, and its values never move.
template <class Key, class Value>
class Cache {
 public:
  /// If `make` throws, nothing is remembered.
  template <class Make>
  const Value& get(const Key& key, Make&& make) const {
    std::scoped_lock lock(mutex_);
    for (const Item& item : items_)
      if (item.key == key) return item.value;
    return items_.emplace_back(key, make).value;
  }

 private:
  struct Item {
    template <class Make>
    Item(Key key, Make& make) : key(std::move(key)), value(make()) {}

    Key key;
    Value value;
  };

  mutable std::mutex mutex_;
  mutable std::list<Item> items_;
};

}  // namespace unweave::driver
