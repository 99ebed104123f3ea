// What goes into an entry, and what comes out of its derivatives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace unweave {

/// The type of an array's elements, or of a field in them.
struct DataType {
  enum class Kind : uint8_t { Bool, Signed, Unsigned, Float, BrainFloat, Complex, Pointer, Struct, Unknown };

  Kind kind = Kind::Unknown;
  size_t size = 1;  ///< In bytes.

  bool operator==(const DataType&) const = default;
};

/// A scalar in a struct, however deeply it is nested.
struct Field {
  std::string name;  ///< Such as "position.x" or "weights[2]".
  size_t offset = 0;
  DataType type;

  bool operator==(const Field&) const = default;
};

/// A view of memory.
struct Array {
  void* data = nullptr;
  DataType type;
  std::vector<Field> fields;  ///< Of a Struct.
  std::vector<size_t> shape;
  bool isContiguous = true;      ///< In row-major order.
  std::vector<int64_t> strides;  ///< In bytes; only if it is not contiguous.
  bool isReadOnly = false;
  std::string device;    ///< Such as "cuda:0". Empty for the host's memory.
  uintptr_t stream = 0;  ///< On a GPU: the CUDA stream that its contents are ready on, and that work on it goes to.

  /// Keeps the memory alive. It may be null if the caller sees to that, until the last pullback.
  std::shared_ptr<const void> owner;
  /// Whatever the caller likes. A derivative has the tag of its argument.
  std::shared_ptr<const void> tag;

  size_t count() const {
    size_t product = 1;
    for (size_t extent : shape) product *= extent;
    return product;
  }
  /// From its lowest address to its highest.
  size_t bytes() const {
    if (strides.empty() || count() == 0) return count() * type.size;
    size_t span = type.size;
    for (size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * std::abs(strides[axis]);
    return span;
  }
};

/// Has the work that is later put on another stream of a GPU wait until the array is ready.
void awaitOnStream(const Array& array, uintptr_t stream);

struct Value;
struct NamedValue;
using Sequence = std::vector<Value>;
using Record = std::vector<NamedValue>;

/// An integer that needs more than 64 bits.
struct HugeInteger {
  double rounded;
};

/// Something that no parameter takes, so that the error can name both.
struct Unusable {
  std::string description;
};

/// A pointer takes an Array or null. A struct takes its members in a Sequence or a Record.
struct Value
    : std::variant<std::nullptr_t, bool, int64_t, uint64_t, HugeInteger, double, Array, Sequence, Record, Unusable> {
  using variant::variant;
};

struct NamedValue {
  std::string name;
  Value value;
};

/// Every parameter is given once: the first few in order, and the others by name.
struct Arguments {
  Sequence positional;
  Record named;
};

}  // namespace unweave
