"""The warp and block reductions against CUB's."""

import functools
from collections.abc import Iterator

import torch

from bench import gpu_timers, native, report
from bench.softmax.options import Options
from bench.timing import Route, Timer, race

# In the order of native/block_reduce.cu.
_KINDS = [
    "`warp_reduce`, sum of f32",
    "`block_reduce`, sum of f32",
    "`block_all_reduce`, sum of f32",
    "`block_all_reduce`, two sums of f32",
    "`block_all_reduce`, max of f32",
    "`block_all_reduce`, sum of int32",
]
_CONTENDERS = ["CUB", "any block", "size given"]
_ROUNDS = 2000


def rows(options: Options) -> Iterator[dict[str, str]]:
    launch = native.load(options.native, "block_reduce").bench_block_reduce
    stream = torch.cuda.current_stream().cuda_stream
    card = torch.cuda.get_device_properties()
    most_threads = card.multi_processor_count * card.max_threads_per_multi_processor
    out = torch.zeros(most_threads, device="cuda")

    def timer(kind: int, contender: int, threads: int, blocks: int) -> Timer:
        def call(_: int) -> None:
            gpu_timers.succeed(
                launch(kind, contender, threads, blocks, _ROUNDS, out.zero_().data_ptr(), stream)
            )

        graph, _ = gpu_timers.capture(Route(call), 1)
        if not (out[:blocks] == 1).all():
            raise AssertionError("wrong results")
        return lambda: gpu_timers.replay_time(graph) * 1e3 / _ROUNDS

    for kind, label in enumerate(_KINDS):
        for threads in (128, 256, 1024):
            row = {"Call": label, "Threads": str(threads)}
            for load, blocks in (("One block", 1), ("Full GPU", most_threads // threads)):
                setups = {
                    name: functools.partial(timer, kind, n, threads, blocks)
                    for n, name in enumerate(_CONTENDERS)
                }
                times = race(setups, rounds=3, seconds=1)
                report.log(f"{label}, {blocks} blocks of {threads}", times)
                row[f"{load}: {' / '.join(_CONTENDERS)}"] = " / ".join(
                    report.time(times, name) for name in times
                )
            yield row
