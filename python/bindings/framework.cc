#include "framework.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <string>
#include <utility>

#include "logitkit/error.h"

namespace logitkit::python {
namespace {

DLManagedTensorVersioned* new_tensor(const DLPackExchangeAPI& api, Device device, DLDataType dtype,
                                     Dims shape) {
  DLTensor prototype{
      .data = nullptr,
      .device = {.device_type = device.is_cuda() ? kDLCUDA : kDLCPU, .device_id = device.index},
      .ndim = shape.rank(),
      .dtype = dtype,
      .shape = &shape[0],
      .strides = nullptr,
      .byte_offset = 0};
  DLManagedTensorVersioned* tensor = nullptr;
  std::string error;
  const auto set_error = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (api.managed_tensor_allocator(&prototype, &tensor, &error, set_error) != 0) {
    throw Error(Error::Kind::kRuntime, error);
  }
  return tensor;
}

nb::object new_numpy_array(DType dtype, const Dims& shape) {
  static const nb::handle numpy = nb::module_::import_("numpy").release();
  static const nb::handle empty = nb::getattr(numpy, "empty").release();
  static std::array<nb::handle, static_cast<std::size_t>(DType::kFloat64) + 1> types;
  nb::handle& type = types.at(static_cast<std::size_t>(dtype));
  if (!type.is_valid()) {
    if (dtype == DType::kBFloat16) nb::module_::import_("ml_dtypes");  // Teaches NumPy the name.
    type = numpy.attr("dtype")(std::string(name_of(dtype)).c_str()).release();
  }
  nb::list sizes;
  for (const std::int64_t size : shape) sizes.append(size);
  return empty(sizes, type);
}

DLDataTypeCode code_of(DType dtype) {
  if (dtype == DType::kBool) return kDLBool;
  if (dtype <= DType::kInt64) return kDLInt;
  if (dtype <= DType::kUInt64) return kDLUInt;
  return dtype == DType::kBFloat16 ? kDLBfloat : kDLFloat;
}

}  // namespace

const DLPackExchangeAPI* exchange_api_of(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // DLPack lets a consumer cache it. The type is held, so that no other takes its address.
  static nb::handle known_type;
  static const DLPackExchangeAPI* known_api = nullptr;
  if (type.is(known_type)) return known_api;
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  if (!usable) return nullptr;
  known_api = api;
  std::exchange(known_type, type.inc_ref()).dec_ref();
  return api;
}

const DLPackExchangeAPI* imported_torch_api() {
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  return torch.is_valid() ? exchange_api_of(nb::getattr(torch, "Tensor", nb::none())) : nullptr;
}

CallContext::CallContext(Device device, const DLPackExchangeAPI* api) : api_(api) {
  if (!device.is_cuda()) return;
  void* stream = nullptr;
  if (api != nullptr && api->current_work_stream(kDLCUDA, device.index, &stream) != 0) {
    throw nb::python_error();
  }
  context_ = Context::cuda(device.index, stream, api != nullptr ? this : nullptr);
}

Allocator::Block CallContext::allocate(std::size_t bytes, Device device, void* /*stream*/) {
  DLManagedTensorVersioned* tensor = new_tensor(
      *api_, device, {.code = kDLUInt, .bits = 8, .lanes = 1}, {static_cast<std::int64_t>(bytes)});
  return {.data = static_cast<std::byte*>(tensor->dl_tensor.data) + tensor->dl_tensor.byte_offset,
          .handle = tensor};
}

void CallContext::release(Block block, void* /*stream*/) noexcept {
  auto* tensor = static_cast<DLManagedTensorVersioned*>(block.handle);
  tensor->deleter(tensor);
}

nb::object new_array(const DLPackExchangeAPI* api, Device device, DType dtype, const Dims& shape) {
  if (api == nullptr) return new_numpy_array(dtype, shape);
  const DLDataType type{.code = static_cast<std::uint8_t>(code_of(dtype)),
                        .bits = static_cast<std::uint8_t>(8 * size_of(dtype)),
                        .lanes = 1};
  void* object = nullptr;
  if (api->managed_tensor_to_py_object_no_sync(new_tensor(*api, device, type, shape), &object) !=
      0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object new_array_like(const DLPackExchangeAPI* api, const View& model, DType dtype) {
  std::array<int, kMaxRank> order{};  // The axes, from the coarsest.
  std::ranges::iota(order, 0);
  for (int first = 0; first < model.rank(); ++first) {
    for (int second = first + 1; second < model.rank(); ++second) {
      // An axis that is broadcast, or has one element, says nothing and stays where it is.
      const auto step = [&](int place) {
        return model.shape[order[place]] > 1 ? std::abs(model.strides[order[place]]) : 0;
      };
      if (step(first) > 0 && step(first) < step(second)) std::swap(order[first], order[second]);
    }
  }
  if (std::ranges::is_sorted(order) || (api != nullptr && api != imported_torch_api())) {
    return new_array(api, model.device, dtype, model.shape);
  }
  Dims stored = model.shape;
  nb::list places;
  for (int axis = 0; axis < model.rank(); ++axis) {
    stored[axis] = model.shape[order[axis]];
    places.append(std::ranges::find(order, axis) - order.begin());
  }
  return new_array(api, model.device, dtype, stored)
      .attr(api != nullptr ? "permute" : "transpose")(places);
}

}  // namespace logitkit::python
