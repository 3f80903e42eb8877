"""Programs that were written for a GPU."""

import ctypes

import kernel_lab
import ops
import pytest
import torch
import triton


class Double(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return Double.launch(x)

    @staticmethod
    def backward(_context, gradient):
        return Double.launch(gradient.contiguous())

    @staticmethod
    def launch(x):
        assert x.is_cuda
        y = torch.empty(x.shape, device="cuda")
        with torch.cuda.device(x.device):
            ops.scale[(1,)](x, y, x.numel(), 2.0)
        return y


def test_each_way_to_ask_for_the_gpu_works(device):
    gpu = triton.runtime.driver.active.get_active_torch_device()
    tensors = [
        torch.ones(2, device="cuda"),
        torch.ones(2, device="cuda:0"),
        torch.tensor([1.0, 1.0], device=gpu),
        torch.ones(2).cuda(),
        torch.ones(2).to(0),
        torch.ones(2, dtype=torch.int8).to("cuda", torch.float32),
        torch.ones(2, pin_memory=True).to(device=gpu, non_blocking=True),
        torch.ones(2).new_ones(2, device=gpu),
    ]
    with torch.device("cuda"):
        tensors.append(torch.ones(2))
    for tensor in tensors:
        assert tensor.device == gpu
        torch.testing.assert_close(Double.apply(tensor).cpu(), torch.full((2,), 2.0))


@pytest.mark.parametrize(
    "ask",
    [
        lambda: torch.ones(2, device="cuda:1"),
        lambda: torch.ones(2).to(torch.device("cuda", 1)),
        lambda: torch.ones(2).to(1),
        lambda: torch.ones(2).cuda(1),
        lambda: torch.nn.Linear(2, 2).cuda(device=1),
        lambda: torch.cuda.set_device(1),
        lambda: torch.cuda.device(1),
    ],
)
def test_there_is_no_second_gpu(device, ask):
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        ask()


def test_moving_between_devices_copies_and_staying_does_not(device):
    host = torch.ones(4)
    moved = host.cuda()
    before = moved.cpu()
    ops.scale[(1,)](moved, moved.to("cuda"), 4, 2.0)
    assert (host.sum(), before.sum(), moved.sum()) == (4, 4, 8)
    derived = (moved + 1)[1:]
    assert derived.cuda() is derived


def test_a_module_trains_through_a_kernel(device):
    layer = torch.nn.Linear(3, 2).to("cuda")
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    bias = layer.bias.detach().clone()
    Double.apply(layer(torch.randn(4, 3, device="cuda"))).sum().backward()
    optimizer.step()
    torch.testing.assert_close(layer.bias.detach(), bias - 8)


@pytest.mark.parametrize("device_types", [None, "cuda", "both"])
def test_a_custom_operator_runs_its_code_for_the_gpu(device_types):
    def double(x: torch.Tensor) -> torch.Tensor:
        return Double.launch(x)

    types = "cuda" if device_types == "both" else device_types
    name = f"double_{device_types}"
    operator = torch.library.custom_op(f"tests::{name}", double, mutates_args=(), device_types=types)
    if device_types == "both":
        operator.register_kernel("cpu", lambda x: 3 * x)
    with kernel_lab.cpu_device():
        assert getattr(torch.ops.tests, name)(torch.ones(2, device="cuda")).tolist() == [2, 2]
        assert operator(torch.ones(2, device="cuda")).tolist() == [2, 2]
    if device_types == "both":
        assert operator(torch.ones(2)).tolist() == [3, 3]


def test_seeds_streams_and_autocast_work(device):
    def draw():
        torch.cuda.manual_seed(1)
        generator = torch.Generator(device="cuda").manual_seed(2)
        with torch.cuda.stream(torch.cuda.Stream()):
            values = torch.rand(3, device="cuda") + torch.rand(3, device="cuda", generator=generator)
        torch.cuda.current_stream().synchronize()
        return values

    assert torch.equal(draw(), draw())
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled()
        assert (x @ x).dtype == torch.float16


def test_the_gpu_is_the_one_that_was_named():
    with kernel_lab.cpu_device(gpu="a100"):
        assert torch.cuda.get_device_capability() == (8, 0)
        assert torch.cuda.get_device_properties("cuda").multi_processor_count == 108
        with pytest.raises(kernel_lab.Error, match="A100"), kernel_lab.cpu_device(gpu="h100"):
            pass


def test_no_time_is_invented(device):
    with pytest.raises(kernel_lab.Error, match="how long"):
        triton.testing.do_bench(lambda: None)
    with pytest.raises(kernel_lab.Error, match="how long"):
        torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event())


def test_everything_is_put_back():
    owners = [torch, torch.cuda, torch.autograd, triton.runtime.JITFunction, triton.runtime.Autotuner]
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(ZeroDivisionError), kernel_lab.cpu_device():
        Double.apply(torch.ones(2)).sum().item() / 0
    for owner, attributes in zip(owners, before):
        assert [name for name, value in attributes.items() if vars(owner)[name] is not value] == []
    assert not torch.ones(1).is_cuda


def test_idle_threads_stop_spinning_only_inside_the_block(monkeypatch):
    libraries = ctypes.CDLL(torch._C.__file__)
    if not hasattr(libraries, "kmp_get_blocktime"):
        pytest.skip("this PyTorch has GNU's OpenMP")
    for name in ("KMP_BLOCKTIME", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    libraries.kmp_set_blocktime(200)
    with kernel_lab.cpu_device():
        assert libraries.kmp_get_blocktime() == 1
    assert libraries.kmp_get_blocktime() == 200


def test_a_file_loads_onto_the_gpu(device, tmp_path):
    torch.save(torch.arange(3), tmp_path / "saved.pt")
    loaded = torch.load(tmp_path / "saved.pt", map_location="cuda")
    assert loaded.is_cuda and loaded.tolist() == [0, 1, 2]
