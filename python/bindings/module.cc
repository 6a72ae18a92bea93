#include "module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "logitkit/error.h"
#include "logitkit/runtime.h"

namespace {

namespace lk = logitkit;
namespace nb = nanobind;

PyObject* python_class_of(lk::Error::Kind kind) {
  switch (kind) {
    case lk::Error::Kind::kValue:
      return PyExc_ValueError;
    case lk::Error::Kind::kType:
      return PyExc_TypeError;
    case lk::Error::Kind::kIndex:
      return PyExc_IndexError;
    case lk::Error::Kind::kRuntime:
      break;
  }
  return PyExc_RuntimeError;
}

}  // namespace

NB_MODULE(_core, module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const lk::Error& error) {
      PyErr_SetString(python_class_of(error.kind()), error.what());
    }
  });
  module.def("version", lk::version);
  module.def("set_num_threads", lk::set_num_threads, nb::arg("count"),
             "Sets how many threads a CPU call may use. No result depends on it.");
  module.def("get_num_threads", lk::get_num_threads, "How many threads a CPU call may use.");
  module.def("cpu_isas", lk::cpu_isas, "The instruction sets that can run here, best first.");
  module.def("cpu_isa", lk::cpu_isa, "The instruction set in use.");
  module.def("set_cpu_isa", lk::set_cpu_isa, nb::arg("name"), "Chooses one of `cpu_isas()`.");
  module.def("built_with_cuda", lk::built_with_cuda, "Whether this build has the CUDA back end.");
  module.def("cuda_devices", lk::cuda_devices, "The name of each usable GPU, by index.");
  lk::python::bind_sampler(module);
  lk::python::bind_softmax(module);
  lk::python::bind_reduce(module);
  lk::python::bind_linear(module);
  lk::python::bind_array_ops(module);
}
