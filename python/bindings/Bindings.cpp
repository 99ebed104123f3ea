// The extension module unweave._core, from which the build generates _core.pyi. include/unweave documents what it
// binds. The GIL is released for all that compiles or runs.
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "Arrays.h"
#include "Frameworks.h"
#include "Gradcheck.h"
#include "Threads.h"
#include "Values.h"
#include "unweave/Module.h"
#include "unweave/Settings.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

using Extents = std::array<int64_t, 3>;

void raise(const char* className, const Error& error) {
  nb::object type = nb::module_::import_("unweave._errors").attr(className);
  PyErr_SetObject(type.ptr(), exportText(error.what()).ptr());
}

void translate(const std::exception_ptr& exception, void* /*unused*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const CompileError& error) {
    raise("CompileError", error);
  } catch (const ArgumentError& error) {
    raise("ArgumentError", error);
  } catch (const LaunchError& error) {
    raise("LaunchError", error);
  } catch (const Interrupted&) {
    raisePendingSignal();
  } catch (const InternalError& error) {
    raise("InternalError", error);
  }
}

nb::dict variablesWrittenBy(const Module& module, const std::string& entry) {
  nb::dict values;
  for (const auto& [symbol, bytes] : withoutGil([&] { return module.variablesWrittenBy(entry); }))
    values[exportText(symbol)] = nb::bytes(bytes.data(), bytes.size());
  return values;
}

void setVariablesWrittenBy(const Module& module, const std::string& entry,
                           const std::map<std::string, nb::bytes>& given) {
  Module::Variables values;
  for (const auto& [symbol, bytes] : given) values[symbol].assign(bytes.c_str(), bytes.size());
  withoutGil([&] { module.setVariablesWrittenBy(entry, values); });
}

void bindModule(nb::module_& core) {
  using Defines = std::vector<std::pair<std::string, std::string>>;
  nb::class_<Options>(core, "Options")
      .def(
          "__init__",
          [](Options* self, const std::vector<std::filesystem::path>& includeDirs, Defines defines,
             std::optional<std::string> backend, std::vector<unsigned> evaluatedLoops,
             std::vector<unsigned> gridBarriers, std::vector<std::string> skipIncludes) {
            new (self) Options{{includeDirs.begin(), includeDirs.end()},
                               std::move(defines),
                               std::move(backend),
                               std::move(evaluatedLoops),
                               std::move(gridBarriers),
                               std::move(skipIncludes)};
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<Module::Declaration>(core, "Declaration")
      .def_ro("name", &Module::Declaration::name)
      .def_ro("signature", &Module::Declaration::signature)
      .def_ro("line", &Module::Declaration::line)
      .def_ro("is_template", &Module::Declaration::isTemplate);
  using Skipped = Module::SkippedInclude;
  nb::class_<Skipped>(core, "SkippedInclude")
      .def_prop_ro("name", [](const Skipped& include) { return exportText(include.name); })
      .def_prop_ro("file", [](const Skipped& include) { return exportText(include.file); })
      .def_ro("line", &Skipped::line)
      .def_ro("reason", &Skipped::reason)
      .def_ro("tested_macros", &Skipped::testedMacros);
  nb::class_<Module>(core, "Module")
      .def_static("load",
                  [](const std::filesystem::path& path, const Options& options) {
                    return abandonably([=] { return Module::load(path, options); });
                  })
      .def_static("compile",
                  [](const nb::bytes& source, const std::filesystem::path& path, const Options& options) {
                    std::string text(source.c_str(), source.size());
                    return abandonably([=] { return Module::compile(text, path, options); });
                  })
      .def("text", [](const Module& module) { return nb::bytes(module.text().data(), module.text().size()); })
      .def("included_files",
           [](const Module& module) {
             std::vector<std::string> paths = module.includedFiles();
             return std::vector<std::filesystem::path>(paths.begin(), paths.end());
           })
      .def("entries", &Module::entries, Releasing())
      .def("variables_written_by", &variablesWrittenBy)
      .def("set_variables_written_by", &setVariablesWrittenBy)
      .def("skipped_includes", &Module::skippedIncludes)
      .def("entry",
           [](const Module& module, const std::string& name) { return abandonably([=] { return module[name]; }); })
      .def(
          "symbol",
          [](const Module& module, const std::string& name) {
            return exportArray(withoutGil([&] { return module.symbol(name); }));
          },
          Visiting());
}

void run(const Entry& entry, const nb::tuple& positional, const nb::dict& named) {
  Arguments arguments = importForRun(entry, positional, named);
  withoutGil([&] { entry(arguments); });
}

nb::dict jvp(const Entry& entry, const nb::tuple& positional, const nb::dict& named, const nb::dict& tangents) {
  Arguments arguments = importForRun(entry, positional, named);
  Record seeds = importRecord(tangents);
  return exportRecord(withoutGil([&] { return entry.jvp(arguments, seeds); }));
}

Pullback vjp(const Entry& entry, const nb::tuple& positional, const nb::dict& named, std::optional<Names> wrt,
             bool copy, std::optional<int64_t> memoryBudget) {
  Arguments arguments = importForRun(entry, positional, named);
  return withoutGil([&] { return entry.vjp(arguments, {std::move(wrt), copy, memoryBudget}); });
}

nb::dict hvp(const Entry& entry, const nb::tuple& positional, const nb::dict& named, const nb::dict& cotangents,
             const nb::dict& tangents, std::optional<Names> wrt, std::optional<int64_t> memoryBudget) {
  Arguments arguments = importForRun(entry, positional, named);
  Record weights = importRecord(cotangents), seeds = importRecord(tangents);
  VjpOptions options{.wrt = std::move(wrt), .memoryBudget = memoryBudget};
  return exportRecord(withoutGil([&] { return entry.hvp(arguments, weights, seeds, options); }));
}

nb::dict pull(const Pullback& pullback, const nb::dict& cotangents) {
  Record seeds = importRecord(cotangents);
  return exportRecord(withoutGil([&] { return pullback(seeds); }));
}

std::vector<Finding> check(const Entry& entry, const nb::tuple& positional, const nb::dict& named,
                           const std::optional<Names>& wrt, bool nonFinite) {
  Arguments arguments = importArguments(positional, named);
  return withoutGil([&] { return entry.check(arguments, {wrt, nonFinite, true}); });
}

Plan explain(const Entry& entry, const nb::tuple& positional, const nb::dict& named, const std::optional<Names>& wrt) {
  Arguments arguments = importArguments(positional, named);
  return withoutGil([&] { return entry.explain(arguments, wrt); });
}

nb::str listing(const Entry& entry, const std::optional<std::pair<nb::tuple, nb::dict>>& given,
                ListingOptions::Mode mode, ListingOptions::Stage stage, std::optional<Names> wrt) {
  std::optional<Arguments> arguments;
  if (given) arguments = importArguments(given->first, given->second);
  return exportText(withoutGil([&] { return entry.listing(arguments, {mode, stage, std::move(wrt)}); }));
}

nb::str emitCuda(const Entry& entry, ListingOptions::Mode mode, std::optional<Names> wrt, bool overwrite,
                 std::optional<Extents> block, std::vector<std::pair<std::string, std::string>> aliases,
                 std::optional<int64_t> checkpoints, std::optional<int64_t> memoryBudget,
                 std::optional<Names> outputs) {
  return exportText(withoutGil([&] {
    return entry.emitCuda(
        {mode, std::move(wrt), overwrite, block, std::move(aliases), checkpoints, memoryBudget, std::move(outputs)});
  }));
}

void bindEntry(nb::module_& core) {
  using Mode = ListingOptions::Mode;
  using Stage = ListingOptions::Stage;
  nb::enum_<Mode>(core, "Mode")
      .value("primal", Mode::Primal)
      .value("forward", Mode::Forward)
      .value("reverse", Mode::Reverse);
  nb::enum_<Stage>(core, "Stage")
      .value("lowered", Stage::Lowered)
      .value("simplified", Stage::Simplified)
      .value("host", Stage::Host)
      .value("kernel", Stage::Kernel)
      .value("llvm", Stage::Llvm)
      .value("assembly", Stage::Assembly);
  nb::class_<Entry::Parameter>(core, "Parameter")
      .def_ro("name", &Entry::Parameter::name)
      .def_ro("type", &Entry::Parameter::type)
      .def_prop_ro("pointee", [](const Entry::Parameter& parameter) {
        return parameter.pointee ? std::optional(numpyCode(*parameter.pointee)) : std::nullopt;
      });
  nb::class_<Pullback>(core, "Pullback").def("__call__", &pull, Visiting());
  nb::class_<Entry>(core, "Entry")
      .def("name", &Entry::name)
      .def("parameters", &Entry::parameters)
      .def("is_kernel", &Entry::isKernel)
      .def("with_shape", [](const Entry& entry, const Extents& grid, const Extents& block,
                            int64_t sharedBytes) { return entry.withShape({grid, block, sharedBytes}); })
      .def("run", &run, Visiting())
      .def("jvp", &jvp, Visiting())
      .def("vjp", &vjp, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), Visiting())
      .def("hvp", &hvp, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), Visiting())
      .def("check", &check, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), Visiting())
      .def("explain", &explain, nb::arg(), nb::arg(), nb::arg().none(), Visiting())
      .def("emit_cuda", &emitCuda, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg().none(), nb::arg().none(), Visiting())
      .def("listing", &listing, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), Visiting());
}

void bindSettings(nb::module_& core) {
  core.def("thread_count", &threadCount);
  core.def("set_thread_count", &setThreadCount);
  core.def("is_deterministic", &isDeterministic);
  core.def("set_deterministic", &setDeterministic);
}

void bindReports(nb::module_& core) {
  auto diagnosticOf = [](const Finding& finding) { return exportText(finding.diagnostic); };
  nb::class_<Finding>(core, "Finding")
      .def_ro("kind", &Finding::kind)
      .def_prop_ro("file", [](const Finding& finding) { return exportText(finding.file); })
      .def_ro("lines", &Finding::lines)
      .def_ro("message", &Finding::message)
      .def_prop_ro("diagnostic", diagnosticOf)
      .def_ro("buffer", &Finding::buffer)
      .def_ro("index", &Finding::index)
      .def_ro("blocks", &Finding::blocks)
      .def_ro("threads", &Finding::threads)
      .def_ro("grid_barriers", &Finding::gridBarriers)
      .def("__str__", diagnosticOf)
      .def("__repr__", diagnosticOf);
  nb::class_<SourceValue>(core, "SourceValue").def_ro("name", &SourceValue::name).def_ro("line", &SourceValue::line);
  nb::class_<TapePlan>(core, "TapePlan")
      .def_ro("values", &TapePlan::values)
      .def_ro("record_bytes", &TapePlan::recordBytes);
  nb::class_<GradientPlan>(core, "GradientPlan")
      .def_ro("name", &GradientPlan::name)
      .def_ro("methods", &GradientPlan::methods);
  nb::class_<KernelPlan>(core, "KernelPlan")
      .def_ro("name", &KernelPlan::name)
      .def_ro("index_bits", &KernelPlan::indexBits)
      .def_ro("lanes", &KernelPlan::lanes)
      .def_ro("shared_bytes", &KernelPlan::sharedBytes)
      .def_ro("in_host_loop", &KernelPlan::inHostLoop)
      .def_ro("tapes", &KernelPlan::tapes)
      .def_ro("recomputed", &KernelPlan::recomputed)
      .def_ro("gradients", &KernelPlan::gradients);
  nb::class_<Plan>(core, "Plan")
      .def_ro("kernels", &Plan::kernels)
      .def("__str__", &Plan::table)
      .def("__repr__", &Plan::table);
  nb::class_<Installation>(core, "Installation")
      .def_ro("version", &Installation::version)
      .def_ro("clang_version", &Installation::clangVersion)
      .def_ro("builtin_headers", &Installation::builtinHeaders)
      .def_ro("host_headers", &Installation::hostHeaders)
      .def_ro("target", &Installation::target)
      .def_prop_ro("cache", [](const Installation& found) { return exportText(found.cache.native()); })
      .def_ro("has_gpu", &Installation::hasGpu)
      .def_ro("gpu", &Installation::gpu);
  core.def("describe_installation", &describeInstallation, Releasing());
}

}  // namespace
}  // namespace unweave::python

NB_MODULE(_core, core) {
  using namespace unweave::python;
  nb::register_exception_translator(translate);
  // Objects that a user's globals still hold at exit are no fault of ours.
  nb::set_leak_warnings(false);
  core.attr("version") = UNWEAVE_VERSION;
  watchProcess();
  bindArrays(core);
  bindReports(core);
  bindEntry(core);
  bindModule(core);
  bindSettings(core);
  bindOperations(core);
  bindXla(core);
  bindGradcheck(core);
}
