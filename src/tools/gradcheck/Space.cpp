#include "tools/gradcheck/Space.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "driver/Errors.h"
#include "driver/arguments/Strided.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

ir::Layout onlyFloats(ir::Layout layout) {
  std::erase_if(layout.fields, [](const ir::Layout::Field& field) { return !ir::isFloat(field.type); });
  return layout;
}

template <class Visit>
void forEachFloat(const runtime::Buffer& buffer, const ir::Layout& layout, Visit&& visit) {
  for (size_t element = 0; element + layout.size <= buffer.bytes; element += layout.size)
    for (const auto& [offset, type] : layout.fields)
      if (ir::isFloat(type)) visit(buffer.data + element + offset, type);
}

const Parameter* firstNameOf(const Call& call, unsigned index) {
  return *std::ranges::find_if(call.entry().signature().leaves(), [&](const Parameter* leaf) {
    return call.bufferOf(leaf->index) == index && call.holdsFloats(*leaf);
  });
}

/// Such as "[3, 17].mass".
std::string subscriptOf(const Array& array, size_t byte) {
  std::vector<std::string> indices(array.shape.size());
  size_t element = byte / array.type.size;
  if (!array.isContiguous) {
    std::vector<size_t> places = placesOf(array);
    element = std::ranges::find(places, element) - places.begin();
  }
  for (size_t axis = indices.size(); axis-- > 0; element /= array.shape[axis])
    indices[axis] = std::to_string(element % array.shape[axis]);
  auto field = std::ranges::find(array.fields, byte % array.type.size, &Field::offset);
  return (indices.empty() ? "" : "[" + listed(indices) + "]") + (field == array.fields.end() ? "" : "." + field->name);
}

}  // namespace

Numbers readFloats(const runtime::Buffer& buffer, const ir::Layout& layout) {
  Numbers numbers;
  forEachFloat(buffer, layout, [&](const std::byte* place, ir::Type type) {
    ir::Bits bits = 0;
    std::memcpy(&bits, place, ir::byteSize(type));
    numbers.push_back(ir::asDouble(bits, type));
  });
  return numbers;
}

void writeFloats(const runtime::Buffer& buffer, const ir::Layout& layout, std::span<const double> numbers) {
  auto next = numbers.begin();
  forEachFloat(buffer, layout, [&](std::byte* place, ir::Type type) {
    ir::Bits bits = ir::floatBits(*next++, type);
    std::memcpy(place, &bits, ir::byteSize(type));
  });
}

Numbers floatsOf(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return {*number};
  if (const auto* whole = std::get_if<int64_t>(&value)) return {static_cast<double>(*whole)};
  const auto* array = std::get_if<Array>(&value);
  return array ? readFloats({bytesOf(*array), array->bytes()}, layoutOf(*array)) : Numbers();
}

double typicalSize(std::span<const double> numbers, double quantile) {
  Numbers sizes;
  for (double number : numbers)
    if (std::isnormal(number)) sizes.push_back(std::fabs(number));
  if (sizes.empty()) return 0;
  auto chosen = sizes.begin() + static_cast<ptrdiff_t>(quantile * static_cast<double>(sizes.size()));
  std::ranges::nth_element(sizes, chosen);
  return *chosen;
}

double randomWeight(Random& random) {
  double drawn = std::uniform_real_distribution(-0.5, 0.5)(random);
  return drawn + std::copysign(0.5, drawn);
}

std::string precisionName(ir::Type type) {
  return nameOf(DataType{type == ir::Type::BF16 ? DataType::Kind::BrainFloat : DataType::Kind::Float, byteSize(type)});
}

Space::Space(const Call& call, const autodiff::Parameters& indices) : call_(call) {
  const ir::Function& function = call.specialization().prepared();
  for (unsigned index : indices) {
    Variable variable{index, firstNameOf(call, index), ir::Layout::of(function.parameter(index)->type()), size_, 1};
    if (variable.leaf->isPointer()) {
      variable.layout = onlyFloats(function.buffer(index).layout);
      variable.count = call.arguments()[index].buffer.bytes / variable.layout.size * variable.layout.fields.size();
    }
    size_ += variable.count;
    variables_.push_back(std::move(variable));
  }
}

const Variable* Space::find(unsigned index) const {
  auto found = std::ranges::find(variables_, index, &Variable::index);
  return found == variables_.end() ? nullptr : &*found;
}

autodiff::Parameters Space::indices() const {
  autodiff::Parameters indices;
  std::ranges::transform(variables_, std::back_inserter(indices), &Variable::index);
  return indices;
}

Numbers Space::contentsOf(const Call& call) const {
  Numbers vector(size_);
  const ir::Function& function = call.specialization().prepared();
  for (const Variable& variable : variables_) {
    const runtime::Argument& argument = call.arguments()[variable.index];
    if (variable.leaf->isPointer())
      std::ranges::copy(readFloats(argument.buffer, function.buffer(variable.index).layout),
                        variable.in(vector).begin());
    else
      vector[variable.begin] = ir::asDouble(argument.bits, function.parameter(variable.index)->type());
  }
  return vector;
}

void Space::round(Numbers& vector) const {
  for (const Variable& variable : variables_) {
    std::span numbers = variable.in(vector);
    for (size_t i = 0; i < numbers.size(); ++i) {
      ir::Type type = variable.layout.fields[i % variable.layout.fields.size()].type;
      numbers[i] = ir::asDouble(ir::floatBits(numbers[i], type), type);
    }
  }
}

Numbers Space::typicalSizes(const Numbers& vector) const {
  Numbers sizes(size_);
  for (const Variable& variable : variables_) std::ranges::fill(variable.in(sizes), typicalSize(variable.in(vector)));
  return sizes;
}

std::string Space::describe(size_t position) const {
  const Variable& variable =
      *std::ranges::find_if(variables_, [&](const Variable& other) { return position < other.begin + other.count; });
  if (!variable.leaf->isPointer()) return variable.leaf->name;
  size_t number = position - variable.begin, fields = variable.layout.fields.size();
  size_t byte = number / fields * variable.layout.size + variable.layout.fields[number % fields].offset;
  return variable.leaf->name + subscriptOf(*call_.array(variable.leaf->index), byte);
}

}  // namespace unweave::tools::gradcheck
