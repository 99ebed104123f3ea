// What unweave.torch and unweave.jax are built on.
#pragma once

#include <nanobind/nanobind.h>

namespace unweave::python {

void bindOperations(nanobind::module_& core);
/// After the operations.
void bindXla(nanobind::module_& core);

}  // namespace unweave::python
