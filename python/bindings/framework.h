#pragma once

// What the library that owns the caller's arrays provides: its stream, its memory and new arrays.

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include "logitkit/context.h"
#include "logitkit/view.h"

namespace logitkit::python {

namespace nb = nanobind;

/// The DLPack C exchange API of a type, or null.
const DLPackExchangeAPI* exchange_api_of(nb::handle type);

/// PyTorch's exchange API, or null if PyTorch is not imported.
const DLPackExchangeAPI* imported_torch_api();

/// The context of one call: the framework's current stream and its allocator. It is made with the
/// GIL held, and used without.
class CallContext final : public Allocator {
 public:
  /// Without an `api`, CUDA work goes on the default stream.
  CallContext(Device device, const DLPackExchangeAPI* api);
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;

  [[nodiscard]] const Context& get() const { return context_; }

  Block allocate(std::size_t bytes, Device device, void* stream) override;
  void release(Block block, void* stream) noexcept override;

 private:
  const DLPackExchangeAPI* api_;
  Context context_ = Context::cpu();
};

/// Calls `body(context)` without the GIL.
template <class Body>
void run_unlocked(Device device, const DLPackExchangeAPI* api, Body body) {
  const CallContext context(device, api);
  const nb::gil_scoped_release unlocked;
  body(context.get());
}

/// An uninitialised array of the framework with `api`, or of NumPy if that is null.
nb::object new_array(const DLPackExchangeAPI* api, Device device, DType dtype, const Dims& shape);

/// The same with the shape of `model`, and its axes in the same order in memory.
nb::object new_array_like(const DLPackExchangeAPI* api, const View& model, DType dtype);

}  // namespace logitkit::python
