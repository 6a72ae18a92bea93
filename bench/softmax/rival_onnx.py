"""ONNX Runtime on one CPU thread, writing to a buffer that is bound beforehand."""

from collections.abc import Callable

import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor

from bench.softmax.cases import Case
from bench.softmax.ops import CAP

_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int64: TensorProto.INT64,
}


def _steps(case: Case) -> list[tuple[str, list[str], dict[str, int]]]:
    """Each node's type, its inputs after the result so far, and its attributes."""
    reduced = {"keepdims": 0}
    return {
        "softmax": [("Softmax", [], {"axis": case.axis})],
        "log_softmax": [("LogSoftmax", [], {"axis": case.axis})],
        "logsumexp": [("ReduceLogSumExp", ["axes"], reduced)],
        "sum": [("ReduceSum", ["axes"], reduced)],
        "max": [("ReduceMax", ["axes"], reduced)],
        "argmax": [("ArgMax", [], {"axis": case.axis, **reduced})],
        "exp": [("Exp", [], {})],
        "tanh": [("Tanh", [], {})],
        "softcap": [("Mul", ["inverse"], {}), ("Tanh", [], {}), ("Mul", ["cap"], {})],
        "sum_exp": [("Add", ["a"], {}), ("Exp", [], {}), ("ReduceSum", ["axes"], reduced)],
        "normalize": [("Div", ["b"], {})],
        "log_normalize": [("Add", ["a"], {}), ("Sub", ["b"], {})],
    }[case.op]


def bind(case: Case, x: Tensor, a: Tensor, b: Tensor, out: Tensor) -> Callable[[], object]:
    """On x86 it computes in f32 alone, so other types pass through its own casts."""
    steps = _steps(case)
    if x.dtype != torch.float32:
        steps.insert(0, ("Cast", [], {"to": TensorProto.FLOAT}))
    if out.dtype in (torch.float16, torch.bfloat16):
        steps.append(("Cast", [], {"to": _TYPES[out.dtype]}))
    names = ["x", *(f"step{n}" for n in range(len(steps) - 1)), "out"]
    nodes = [
        helper.make_node(kind, [names[n], *others], [names[n + 1]], **attributes)
        for n, (kind, others, attributes) in enumerate(steps)
    ]
    constants = [
        helper.make_tensor("axes", TensorProto.INT64, [1], [case.axis]),
        helper.make_tensor("cap", TensorProto.FLOAT, [], [CAP]),
        helper.make_tensor("inverse", TensorProto.FLOAT, [], [1 / CAP]),
    ]
    tensors = {"x": x, "a": a, "b": b, "out": out}
    *inputs, output = (
        helper.make_tensor_value_info(name, _TYPES[tensor.dtype], tensor.shape)
        for name, tensor in tensors.items()
    )
    graph = helper.make_graph(nodes, case.op, inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for name, tensor in tensors.items():
        attach = binding.bind_output if name == "out" else binding.bind_input
        attach(name, "cpu", 0, _TYPES[tensor.dtype], tensor.shape, tensor.data_ptr())
    return lambda: session.run_with_iobinding(binding)
