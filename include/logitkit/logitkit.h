#pragma once

#include "logitkit/context.h"
#include "logitkit/device.h"
#include "logitkit/dtype.h"
#include "logitkit/error.h"
#include "logitkit/per_row.h"
#include "logitkit/reduce.h"
#include "logitkit/runtime.h"
#include "logitkit/sampler.h"
#include "logitkit/softmax.h"
#include "logitkit/status.h"
#include "logitkit/view.h"
