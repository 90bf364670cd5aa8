"""Times PyTorch's training steps on the GPU, in true float32.

For each workload named, it prints the name and two median times in milliseconds: eager, and
`torch.compile` with CUDA graphs. As in Seafan, a step takes its batch from host memory and brings
the loss back.
"""

import sys

import torch

import workloads
from timing import median_ms

SECONDS = 1.0


def time_step(name: str, compiled: bool) -> float:
    workload = workloads.build(name)
    workload.model.cuda()
    batch = [tensor.pin_memory() for tensor in (workload.x, workload.target) if tensor is not None]
    torch.compiler.reset()
    train = workload.training_step(compiled, mode="reduce-overhead")

    def step() -> float:
        torch.compiler.cudagraph_mark_step_begin()
        return train(*(tensor.cuda(non_blocking=True) for tensor in batch))

    for _ in range(10):
        step()
    return median_ms(step, SECONDS)


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    for name in sys.argv[1:]:
        print(name, time_step(name, False), time_step(name, True), flush=True)
