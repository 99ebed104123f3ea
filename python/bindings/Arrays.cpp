#include "Arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string_view>

#include "Threads.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

using Kind = DataType::Kind;

constexpr std::string_view CudaPrefix = "cuda:";

struct KindCodes {
  Kind kind;
  char numpy;
  std::string_view bufferFormats;
  std::optional<nb::dlpack::dtype_code> dlpack;
};

constexpr KindCodes Codes[] = {
    {Kind::Float, 'f', "efd", nb::dlpack::dtype_code::Float},
    {Kind::Signed, 'i', "bhilqn", nb::dlpack::dtype_code::Int},
    {Kind::Unsigned, 'u', "BHILQNc", nb::dlpack::dtype_code::UInt},
    {Kind::Bool, 'b', "?", nb::dlpack::dtype_code::Bool},
    {Kind::Complex, 'c', "Z", nb::dlpack::dtype_code::Complex},
    {Kind::Pointer, 'O', "OP&", std::nullopt},
    {Kind::Struct, 'V', "T", std::nullopt},
    {Kind::BrainFloat, 'V', "", nb::dlpack::dtype_code::Bfloat},
};

template <class Matches>
Kind kindWhere(Matches&& matches) {
  for (const KindCodes& codes : Codes)
    if (matches(codes)) return codes.kind;
  return Kind::Unknown;
}

nb::object helper(const char* name) { return nb::module_::import_("unweave._arrays").attr(name); }

/// Holds on to an object and to the memory that it lent.
struct Loan {
  explicit Loan(nb::handle lender) : object(nb::borrow(lender)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (buffer.obj) PyBuffer_Release(&buffer);
  }

  nb::object object;
  Py_buffer buffer = {};
  nb::ndarray<nb::ro> tensor;
};

void repay(Loan* loan) {
  if (isShutOut()) return;
  WithGil held;
  delete loan;
}

const Loan& loanOf(const Array& array) { return *static_cast<const Loan*>(array.tag.get()); }

std::vector<Field> fieldsOf(nb::handle object) {
  std::vector<Field> fields;
  using Described = std::tuple<std::string, size_t, char, size_t>;
  for (const auto& [name, offset, code, size] : nb::cast<std::vector<Described>>(helper("fields_of")(object))) {
    char wanted = code;
    fields.push_back({name, offset, {kindWhere([&](const KindCodes& codes) { return codes.numpy == wanted; }), size}});
  }
  return fields;
}

std::optional<Array> borrowBuffer(nb::handle object, Py_buffer& buffer) {
  if (!PyObject_CheckBuffer(object.ptr())) return std::nullopt;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const char* format = buffer.format ? buffer.format : "B";
  while (*format == '@' || *format == '=' || *format == '<') ++format;
  Kind kind =
      kindWhere([&](const KindCodes& codes) { return codes.bufferFormats.find(*format) != std::string_view::npos; });
  bool isContiguous = PyBuffer_IsContiguous(&buffer, 'C') != 0;
  return Array{.data = buffer.buf,
               .type = {kind, static_cast<size_t>(buffer.itemsize)},
               .fields = kind == Kind::Struct ? fieldsOf(object) : std::vector<Field>{},
               .shape = {buffer.shape, buffer.shape + buffer.ndim},
               .isContiguous = isContiguous,
               .strides = {buffer.strides, buffer.strides + (isContiguous ? 0 : buffer.ndim)},
               .isReadOnly = buffer.readonly != 0};
}

/// NumPy lends no array of ml_dtypes' bfloat16, but it lends a view of the bits.
std::optional<Array> borrowBrainFloats(Loan& loan) {
  nb::object bits = helper("bits_of_bfloat16")(loan.object);
  std::optional<Array> array = borrowBuffer(bits, loan.buffer);
  if (array) array->type.kind = Kind::BrainFloat;
  return array;
}

bool isRowMajor(const nb::ndarray<nb::ro>& tensor) {
  size_t expected = 1;
  for (size_t axis = tensor.ndim(); axis-- > 0;) {
    if (tensor.shape(axis) > 1 && tensor.stride(axis) != static_cast<int64_t>(expected)) return tensor.size() == 0;
    expected *= tensor.shape(axis);
  }
  return true;
}

Array viewOf(const nb::ndarray<nb::ro>& tensor, bool isReadOnly) {
  auto code = static_cast<nb::dlpack::dtype_code>(tensor.dtype().code);
  Array array{.data = const_cast<void*>(tensor.data()),
              .type = {kindWhere([&](const KindCodes& codes) { return codes.dlpack == code; }), tensor.itemsize()},
              .shape = {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()},
              .isContiguous = isRowMajor(tensor),
              .isReadOnly = isReadOnly};
  for (size_t axis = 0; axis < tensor.ndim() && !array.isContiguous; ++axis)
    array.strides.push_back(tensor.stride(axis) * tensor.itemsize());
  return array;
}

std::optional<Array> borrowFromGpu(Loan& loan, const std::string& device) {
  using Lent = std::tuple<nb::object, uintptr_t, bool>;
  auto [capsule, stream, isReadOnly] = nb::cast<Lent>(helper("lend_from_gpu")(loan.object));
  if (!nb::try_cast(capsule, loan.tensor, false)) return std::nullopt;
  Array array = viewOf(loan.tensor, isReadOnly);
  array.device = device;
  array.stream = stream;
  return array;
}

std::optional<Array> borrowTensor(Loan& loan) {
  if (!nb::hasattr(loan.object, "__dlpack__")) return std::nullopt;
  auto device = nb::cast<std::string>(helper("device_of")(loan.object));
  if (!device.empty() && !device.starts_with(CudaPrefix)) return Array{.device = device};
  if (!helper("why_not_in_memory")(loan.object).is_none()) return std::nullopt;
  if (!device.empty()) return borrowFromGpu(loan, device);

  nb::ndarray<> writable;
  bool isWritable = nb::try_cast(loan.object, writable, false);
  if (isWritable) {
    loan.tensor = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(loan.object, loan.tensor, false)) {
    return std::nullopt;
  }
  return viewOf(loan.tensor, !isWritable);
}

nb::capsule ownerOf(const Array& array) {
  using Owner = std::shared_ptr<const void>;
  return {new Owner(array.owner), [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

/// A result on a GPU, which any library can adopt.
struct GpuArray {
  int ordinal() const { return std::stoi(array.device.substr(CudaPrefix.size())); }

  nb::object lend(std::optional<intptr_t> stream) const {
    constexpr intptr_t WithoutWaiting = -1;
    if (stream != WithoutWaiting) awaitOnStream(array, stream.value_or(0));
    auto code = std::ranges::find(Codes, array.type.kind, &KindCodes::kind)->dlpack.value();
    nb::dlpack::dtype type = {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * array.type.size), 1};
    std::vector<int64_t> strides = array.strides;
    for (int64_t& stride : strides) stride /= array.type.size;
    return nb::ndarray<>(array.data, array.shape.size(), array.shape.data(), ownerOf(array),
                         strides.empty() ? nullptr : strides.data(), type, nb::device::cuda::value, ordinal())
        .cast();
  }

  Array array;
};

}  // namespace

std::string numpyCode(DataType type) {
  if (type.kind == Kind::BrainFloat) return "bfloat16";
  for (const KindCodes& codes : Codes)
    if (codes.kind == type.kind && type.kind != Kind::Pointer) return codes.numpy + std::to_string(type.size);
  return "V" + std::to_string(type.size);
}

std::optional<Array> importArray(nb::handle object) {
  std::shared_ptr<Loan> loan(new Loan(object), repay);
  std::optional<Array> array = borrowBuffer(object, loan->buffer);
  if (!array) array = borrowTensor(*loan);
  if (!array) array = borrowBrainFloats(*loan);
  if (array) array->owner = array->tag = loan;
  return array;
}

bool isFromDlpack(const Array& array) { return loanOf(array).tensor.is_valid(); }

void announceWrite(const Array& array) { helper("announce_write")(loanOf(array).object); }

nb::object exportArray(const Array& array) {
  nb::handle like = array.tag ? loanOf(array).object : nb::none();
  if (!array.device.empty()) {
    GpuArray result{array};
    result.array.tag = nullptr;
    return helper("adopt")(std::move(result), like);
  }
  nb::object bytes = nb::ndarray<nb::numpy, uint8_t>(array.data, {array.bytes()}, ownerOf(array)).cast();
  nb::list fields;
  for (const Field& field : array.fields)
    fields.append(nb::make_tuple(field.name, field.offset, numpyCode(field.type)));
  return helper("wrap")(bytes, numpyCode(array.type), fields, array.shape, array.strides, array.isReadOnly, like);
}

void bindArrays(nb::module_& core) {
  nb::class_<GpuArray>(core, "GpuArray")
      .def(
          "__dlpack__",
          [](const GpuArray& self, std::optional<intptr_t> stream, nb::handle /*newest*/) { return self.lend(stream); },
          nb::kw_only(), nb::arg("stream") = nb::none(), nb::arg("max_version") = nb::none())
      .def("__dlpack_device__",
           [](const GpuArray& self) { return std::tuple(+nb::device::cuda::value, self.ordinal()); });
}

}  // namespace unweave::python
