#include "unweave/Entry.h"

#include <algorithm>

#include "driver/Errors.h"
#include "driver/execute/Derivatives.h"
#include "tools/Check.h"
#include "tools/EmitCuda.h"
#include "tools/Explain.h"
#include "tools/gradcheck/Gradcheck.h"
#include "unweave/Error.h"

namespace unweave {

using driver::Call;
using driver::launcherFor;
using driver::Seeds;
using driver::withPublicErrors;

void awaitOnStream(const Array& array, uintptr_t stream) {
  withPublicErrors([&] { driver::awaitOnStream(array, stream); });
}

struct Pullback::State {
  State(const Call& call, const VjpOptions& options)
      : inputs(selectInputs(call, options.wrt)),
        run(call, {indicesOf(call, inputs), options.memoryBudget, options.copy}, launcherFor(call.backend())) {}

  driver::Selection inputs;
  driver::ForwardRun run;
};

Record Pullback::operator()(const Record& cotangents) const {
  return withPublicErrors([&] {
    const Call& call = state_->run.call();
    Seeds seeds(call, Seeds::Cotangents, cotangents);
    runtime::DevicePtr device = seeds.device();
    driver::Shadows gradients = state_->run.pullback(seeds.shadows(), *device, launcherFor(call.backend()));
    return recordOf(call, state_->inputs, gradients, *device);
  });
}

const std::string& Entry::name() const { return compiled_->name(); }

std::vector<Entry::Parameter> Entry::parameters() const {
  std::vector<Parameter> parameters;
  for (const driver::Parameter& parameter : compiled_->signature().parameters())
    parameters.push_back({parameter.name, parameter.declaredType().spelling, parameter.pointeeScalar});
  return parameters;
}

bool Entry::isKernel() const { return compiled_->isKernel(); }

Entry Entry::withShape(const LaunchShape& shape) const {
  if (!isKernel()) {
    throw LaunchError("'" + name() +
                      "' is a host function, which chooses its own launch shapes\n"
                      "help: call it without [grid, block]");
  }
  Entry shaped = *this;
  shaped.shape_ = shape;
  return shaped;
}

void Entry::operator()(const Arguments& arguments) const {
  withPublicErrors([&] {
    Call call(compiled_, shape_, arguments);
    call.run(call.specialization().primal(), call.arguments(), launcherFor(call.backend()));
  });
}

Record Entry::jvp(const Arguments& arguments, const Record& tangents) const {
  return withPublicErrors([&] {
    Call call(compiled_, shape_, arguments);
    Seeds seeds(call, Seeds::Tangents, tangents);
    return recordOf(call, selectOutputs(call), driver::jvp(call, seeds.shadows(), launcherFor(call.backend())),
                    call.device());
  });
}

Pullback Entry::vjp(const Arguments& arguments, const VjpOptions& options) const {
  return Pullback(
      withPublicErrors([&] { return std::make_shared<Pullback::State>(Call(compiled_, shape_, arguments), options); }));
}

Record Entry::hvp(const Arguments& arguments, const Record& cotangents, const Record& tangents,
                  const VjpOptions& options) const {
  return withPublicErrors([&] {
    Call call(compiled_, shape_, arguments);
    Seeds weights(call, Seeds::Cotangents, cotangents), directions(call, Seeds::Tangents, tangents);
    Names moved;
    std::ranges::transform(tangents, std::back_inserter(moved), &NamedValue::name);
    driver::Selection inputs = selectInputs(call, options.wrt.value_or(moved));
    runtime::DevicePtr device = weights.device();
    driver::Shadows products =
        driver::hvp(call, weights.shadows(), directions.shadows(), {indicesOf(call, inputs), options.memoryBudget},
                    *device, launcherFor(call.backend()));
    return recordOf(call, inputs, products, *device);
  });
}

std::vector<Finding> Entry::check(const Arguments& arguments, const CheckOptions& options) const {
  return withPublicErrors([&] { return tools::findHazards(Call(compiled_, shape_, arguments), *source_, options); });
}

GradcheckReport Entry::gradcheck(const Arguments& arguments, const GradcheckOptions& options) const {
  return tools::gradcheck::run(compiled_, shape_, arguments, *source_, options);
}

Plan Entry::explain(const Arguments& arguments, const std::optional<Names>& wrt) const {
  return withPublicErrors([&] { return tools::explain(Call(compiled_, shape_, arguments), wrt); });
}

std::string Entry::listing(const std::optional<Arguments>& arguments, const ListingOptions& options) const {
  return withPublicErrors([&] {
    return tools::listing(arguments ? Call(compiled_, shape_, *arguments) : Call(compiled_, shape_), options);
  });
}

std::string Entry::emitCuda(const EmitOptions& options) const {
  return withPublicErrors([&] { return tools::emitCuda(compiled_, options); });
}

}  // namespace unweave
