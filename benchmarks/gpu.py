"""Times armrun's OpenCL backend beside PyTorch on an NVIDIA GPU, from NumPy array to NumPy array.

    python benchmarks/gpu.py

Needs torch and torchvision. PyTorch gets its batch normalisation folded, the better of its two
memory layouts, cuDNN's search, pinned memory and its default of TF32 in convolutions.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import armrun
from armrun.data.random import random_inputs

SECONDS = 0.2  # for each contestant in each round
ROUNDS = 3
Runner = Callable[[], object]


def armrun_runner(name: str, shape: tuple[int, ...]) -> Runner:
    network = armrun.load(name, backend="opencl", device="gpu", shapes=[shape])
    return partial(network.run, *random_inputs(network.plan().graph))


def torch_runners(name: str, shape: tuple[int, ...], layout: torch.memory_format) -> list[Runner]:
    """One that runs eagerly, and one that replays a CUDA graph."""
    model = fuse(getattr(torchvision.models, name)().eval()).cuda().to(memory_format=layout)
    image = np.random.default_rng(0).random(shape, np.float32)
    pinned, x = torch.empty(shape, pin_memory=True), torch.zeros(shape, device="cuda")

    def forward() -> torch.Tensor:
        return model(x.permute(0, 3, 1, 2).contiguous(memory_format=layout))

    def upload() -> None:
        pinned.numpy()[...] = image
        x.copy_(pinned, non_blocking=True)

    def eager() -> np.ndarray:
        upload()
        return forward().cpu().numpy()

    def replay() -> np.ndarray:
        upload()
        graph.replay()
        return y.cpu().numpy()

    for _ in range(3):
        eager()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = forward()
    return [eager, replay]


def median_ms(runners: list[Runner]) -> list[float]:
    """The contestants take turns, so that they meet the same clocks and the same neighbours."""
    times = [[] for _ in runners]
    for _ in range(ROUNDS):
        for run, found in zip(runners, times):
            run()
            end = time.perf_counter() + SECONDS
            while (start := time.perf_counter()) < end:
                run()
                found.append(time.perf_counter() - start)
    return [statistics.median(found) * 1e3 for found in times]


@torch.inference_mode()
def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median ms\n")
    print("| Network | Batch | armrun float32 | armrun int8 | PyTorch | PyTorch, CUDA graph |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in ("mobilenet_v2", "resnet18"):
        for batch in (1, 32):
            shape = (batch, 224, 224, 3)
            runners = [armrun_runner(name, shape), armrun_runner(f"{name}_int8", shape)]
            for layout in (torch.contiguous_format, torch.channels_last):
                runners += torch_runners(name, shape, layout)
            times = median_ms(runners)
            cells = [*times[:2], min(times[2::2]), min(times[3::2])]
            print(f"| {name} | {batch} |", *(f"{ms:.2f} |" for ms in cells), flush=True)


if __name__ == "__main__":
    main()
