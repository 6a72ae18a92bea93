#pragma once

#include <nanobind/nanobind.h>

#include "logitkit/sampler.h"

namespace logitkit::python {

/// An argument that may be anything, None included.
inline constexpr auto kAny = nanobind::arg().none();

void bind_array_ops(nanobind::module_& module);
void bind_linear(nanobind::module_& module);
void bind_reduce(nanobind::module_& module);
void bind_softmax(nanobind::module_& module);
void bind_sampler(nanobind::module_& module);
void bind_sampler_rows(nanobind::module_& module, nanobind::class_<Sampler>& sampler);

}  // namespace logitkit::python
