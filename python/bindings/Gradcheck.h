#pragma once

#include <nanobind/nanobind.h>

namespace unweave::python {

void bindGradcheck(nanobind::module_& core);

}  // namespace unweave::python
