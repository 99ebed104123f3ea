#include "Gradcheck.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "Threads.h"
#include "Values.h"
#include "unweave/Gradcheck.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

/// `function` takes a dict of arguments, and returns a dict of gradients.
BackwardFunction backwardFrom(Names parameters, nb::handle function) {
  return {std::move(parameters), [function](const Record& arguments) {
            WithGil held;
            return importRecord(nb::cast<nb::dict>(function(exportRecord(arguments))));
          }};
}

void initAudit(Audit* self, nb::handle backward, Names parameters, std::map<std::string, std::string> names,
               const nb::dict& values, std::optional<bool> accumulates) {
  new (self) Audit{backwardFrom(std::move(parameters), backward), std::move(names), importRecord(values), accumulates};
  if (nb::isinstance<Entry>(backward)) self->backward = nb::cast<Entry>(backward);
}

GradcheckReport gradcheck(const Entry& entry, const nb::tuple& positional, const nb::dict& named,
                          std::optional<Names> wrt, std::optional<Audit> audit, uint64_t seed,
                          std::optional<double> tolerance, bool check) {
  Arguments arguments = importArguments(positional, named);
  GradcheckOptions options{std::move(wrt), std::move(audit), seed, tolerance, check, true};
  WithoutGil released;
  return entry.gradcheck(arguments, options);
}

}  // namespace

void bindGradcheck(nb::module_& core) {
  nb::class_<Audit>(core, "Audit")
      .def("__init__", &initAudit, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>(),
           Visiting());
  nb::class_<Mismatch>(core, "Mismatch")
      .def_ro("element", &Mismatch::element)
      .def_ro("got", &Mismatch::got)
      .def_ro("expected", &Mismatch::expected);
  nb::class_<Comparison>(core, "Comparison")
      .def_ro("input", &Comparison::input)
      .def_ro("derivative", &Comparison::derivative)
      .def_ro("precision", &Comparison::precision)
      .def_ro("reference", &Comparison::reference)
      .def_ro("agreed", &Comparison::agreed)
      .def_ro("kinks", &Comparison::kinks)
      .def_ro("errors", &Comparison::errors)
      .def_ro("worst", &Comparison::worst)
      .def_ro("writes", &Comparison::writes)
      .def_prop_ro("verdict", &Comparison::verdict);
  nb::class_<GradcheckReport>(core, "GradcheckReport")
      .def_ro("precision", &GradcheckReport::precision)
      .def_prop_ro("note", [](const GradcheckReport& report) { return exportText(report.note); })
      .def_ro("findings", &GradcheckReport::findings)
      .def_ro("comparisons", &GradcheckReport::comparisons)
      .def_ro("ignored", &GradcheckReport::ignored)
      .def("ok", &GradcheckReport::ok)
      .def("failed", &GradcheckReport::failed)
      .def("table", [](const GradcheckReport& report) { return exportText(report.table()); });
  core.def("gradcheck", &gradcheck, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg(), Visiting());
}

}  // namespace unweave::python
