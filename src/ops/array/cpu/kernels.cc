#include "ops/array/cpu/kernels.h"

#include "cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/array/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "ops/array/cpu/bytes-inl.h"
#include "ops/array/cpu/numbers-inl.h"

namespace logitkit::arrays::host::HWY_NAMESPACE {
namespace {

Kernels own_kernels() { return {copy, fill, fence, swap, convert, add, find_max}; }

}  // namespace
}  // namespace logitkit::arrays::host::HWY_NAMESPACE

#if HWY_ONCE
namespace logitkit::arrays::host {

HWY_EXPORT(own_kernels);

Kernels kernels() { return LOGITKIT_FOR_ISA(own_kernels)(); }

}  // namespace logitkit::arrays::host
#endif
