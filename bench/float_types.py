"""The three float types, and their names in tables."""

import torch

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
TYPE_NAMES = {F32: "f32", F16: "f16", BF16: "bf16"}
NATIVE_TYPES = [F32, F16, BF16]  # As native/float_types.h numbers them.
