// Stands in for the CUDA back end in a build without a toolkit.

#include "cuda/runtime.h"
#include "ops/array/engine.h"

const logitkit::arrays::Engine& logitkit::arrays::cuda_engine() { cuda::fail_not_built(); }
