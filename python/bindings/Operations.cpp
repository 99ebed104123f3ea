#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <charconv>

#include "Arrays.h"
#include "Frameworks.h"
#include "Threads.h"
#include "Values.h"
#include "unweave/detail/Operation.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

using detail::Influences;
using detail::Operation;
using detail::Path;
using Kind = DataType::Kind;

/// The address, the name of the dtype, the shape, the device and the stream of a contiguous array.
using View = std::tuple<uintptr_t, std::string_view, std::vector<size_t>, std::string, uintptr_t>;

/// Such as "float32".
DataType typeNamed(std::string_view name) {
  constexpr std::pair<std::string_view, Kind> Families[] = {{"float", Kind::Float},
                                                            {"bfloat", Kind::BrainFloat},
                                                            {"int", Kind::Signed},
                                                            {"uint", Kind::Unsigned},
                                                            {"complex", Kind::Complex}};
  if (name == "bool") return {Kind::Bool, 1};
  for (auto [family, kind] : Families) {
    if (!name.starts_with(family)) continue;
    size_t bits = 0;
    auto [end, problem] = std::from_chars(name.begin() + family.size(), name.end(), bits);
    if (end == name.end() && bits >= 8) return {kind, bits / 8};
  }
  return {};
}

std::vector<Array> arraysOf(const std::vector<View>& views) {
  std::vector<Array> arrays;
  arrays.reserve(views.size());
  for (const auto& [address, type, shape, device, stream] : views) {
    arrays.push_back(
        {.data = reinterpret_cast<void*>(address), .type = typeNamed(type), .shape = shape, .device = device});
    arrays.back().stream = stream;
  }
  return arrays;
}

void construct(Operation* self, const Entry& entry, const std::vector<std::pair<Path, nb::object>>& constants,
               const std::vector<std::pair<std::vector<Path>, bool>>& slots, std::vector<std::vector<size_t>> groups,
               size_t open, const Influences& influences, bool isDeterministic, std::optional<int64_t> memoryBudget) {
  Operation operation{entry, {}, {}, std::move(groups), open, influences, isDeterministic, memoryBudget};
  for (const auto& [path, value] : constants) operation.constants.emplace_back(path, importValue(value));
  for (const auto& [paths, isDeclared] : slots) operation.slots.push_back({paths, isDeclared});
  new (self) Operation(std::move(operation));
}

}  // namespace

void bindOperations(nb::module_& core) {
  using detail::Receiver;
  using Views = std::vector<View>;
  nb::class_<Receiver>(core, "Receiver")
      .def_ro("name", &Receiver::name)
      .def_ro("is_buffer", &Receiver::isBuffer)
      .def_ro("is_written", &Receiver::isWritten)
      .def_ro("takes_any_width", &Receiver::takesAnyWidth)
      .def_prop_ro("pointee", [](const Receiver& receiver) {
        return receiver.pointee ? std::optional(numpyCode(*receiver.pointee)) : std::nullopt;
      });
  core.def("receiver_at", &Operation::receiverAt);
  nb::class_<Influences>(core, "Influences")
      .def_ro("state_bytes", &Influences::stateBytes)
      .def_ro("uses_device_variables", &Influences::usesDeviceVariables)
      .def_ro("writes_device_variables", &Influences::writesDeviceVariables)
      .def_ro("updates_device_variables", &Influences::updatesDeviceVariables)
      .def_ro("writes_constants", &Influences::writesConstants);
  core.def("influences_on", &Operation::influencesOn);
  auto check = [](const Operation& self, const Views& operands) { self.check(arraysOf(operands)); };
  auto run = [](const Operation& self, const Views& operands, const Views& results) {
    self.run(arraysOf(operands), arraysOf(results));
  };
  nb::class_<Operation>(core, "Operation")
      .def("__init__", &construct, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("check", check, Releasing())
      .def("run", run, Releasing());
}

}  // namespace unweave::python
