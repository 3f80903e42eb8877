"""Rivals for the tests on a GPU. As a script, it prints the time of one under a CUDA graph, in microseconds."""

import ctypes
import sys
from typing import Any

import torch


def matmul(a: Any, b: Any) -> Any:
    return a @ b


def attention(a: Any, b: Any) -> Any:
    query, key = (x.view(1, -1, 1024, 64) for x in (a, b))
    return torch.nn.functional.scaled_dot_product_attention(query, key, key).reshape(a.shape)


def fills_and_copies(a: Any, b: Any) -> Any:
    total = torch.empty_like(a)
    # PyTorch fills with a kernel of its own, where cuDNN and cuBLAS call the driver.
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    fill = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async
    assert fill(ctypes.c_void_p(total.data_ptr()), 0, ctypes.c_size_t(total.nbytes), stream) == 0
    total += a.clone().float().softmax(-1).to(a.dtype)
    return (total + b).t()


def round_trip(a: Any, b: Any) -> Any:
    return a + b.max().item()


def graph_time(function: Any, size: int, calls: int = 20) -> float:
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    function(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            function(a, b)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) * 1e3 / calls


if __name__ == "__main__":
    print(graph_time(globals()[sys.argv[1]], int(sys.argv[2])))
