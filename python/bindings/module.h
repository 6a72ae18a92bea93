#pragma once

#include <nanobind/nanobind.h>

#include "logitkit/sampler.h"

namespace logitkit::python {

void bind_sampler(nanobind::module_& module);
void bind_sampler_rows(nanobind::module_& module, nanobind::class_<Sampler>& sampler);

}  // namespace logitkit::python
