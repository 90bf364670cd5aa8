"""Times PyTorch's training steps on the GPU, in true float32.

For each workload named, it prints the name and two median times in milliseconds: eager, and
`torch.compile` with CUDA graphs. As in Seafan, a step takes its batch from host memory and brings
the loss back.
"""

import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from workloads import WORKLOADS

SECONDS = 1.0


def median_ms(name: str, compiled: bool) -> float:
    model, x, target = WORKLOADS[name]()
    model, batch = model.cuda(), [x.pin_memory(), target.pin_memory()]
    criterion = F.mse_loss if target.is_floating_point() else F.cross_entropy
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def loss_of(x: Tensor, target: Tensor) -> Tensor:
        return criterion(model(x), target)

    torch.compiler.reset()
    forward = torch.compile(loss_of, mode="reduce-overhead") if compiled else loss_of

    def step() -> float:
        start = time.perf_counter()
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = forward(*(tensor.cuda(non_blocking=True) for tensor in batch))
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    for _ in range(10):
        step()
    times = [step()]
    while sum(times) < SECONDS:
        times.append(step())
    return 1e3 * statistics.median(times)


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    for workload in sys.argv[1:]:
        print(workload, median_ms(workload, False), median_ms(workload, True), flush=True)
