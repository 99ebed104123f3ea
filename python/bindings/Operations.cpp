#include <nanobind/ndarray.h>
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

/// The members of detail::Residuals.
using Kept = std::optional<std::tuple<std::vector<size_t>, std::vector<size_t>, size_t>>;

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
               size_t open, const Influences& influences, bool isDeterministic, std::optional<int64_t> memoryBudget,
               const Kept& kept) {
  Operation operation{entry, {}, {}, std::move(groups), open, influences, isDeterministic, memoryBudget};
  if (kept) operation.residuals = std::make_from_tuple<detail::Residuals>(*kept);
  for (const auto& [path, value] : constants) operation.constants.emplace_back(path, importValue(value));
  for (const auto& [paths, isDeclared] : slots) operation.slots.push_back({paths, isDeclared});
  new (self) Operation(std::move(operation));
}

Kept residualsFor(const Operation& self, const std::vector<View>& operands, const std::vector<size_t>& inputs) {
  std::optional<detail::Residuals> residuals = self.residualsFor(arraysOf(operands), inputs);
  return residuals ? Kept({residuals->inputs, residuals->outputs, residuals->bytes}) : std::nullopt;
}

nb::ndarray<nb::numpy, uint8_t> allocateWarm(size_t bytes) {
  using Owner = std::shared_ptr<void>;
  auto memory = std::make_unique<Owner>(detail::allocateWarm(bytes));
  void* data = memory->get();
  return {data, {bytes}, nb::capsule(memory.release(), [](void* held) noexcept { delete static_cast<Owner*>(held); })};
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
  auto run = [](const Operation& self, const Views& operands, const Views& results, uintptr_t parallel,
                unsigned teamSize) { self.run(arraysOf(operands), arraysOf(results), {parallel, teamSize}); };
  nb::class_<Operation>(core, "Operation")
      .def("__init__", &construct, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg().none())
      .def("check", check, Releasing())
      .def("residuals_for", residualsFor, Releasing())
      .def("run", run, Releasing());
  core.def("allocate_warm", allocateWarm);
}

}  // namespace unweave::python
