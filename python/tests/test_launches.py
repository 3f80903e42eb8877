"""Triton launches on the CPU device."""

import collections
import importlib.util
import multiprocessing
import os
import signal
import threading
import traceback

import kernel_lab
import numpy
import ops
import pytest
import torch
import triton
from kernel_lab._cpu import current
from triton.tools.tensor_descriptor import TensorDescriptor


def doubled(x):
    y = torch.empty_like(x)
    ops.scale[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), 2.0)
    return y


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("n", [0, 5, 70_001])
def test_a_kernel_writes_its_output(device, dtype, n):
    x = torch.randn(n, dtype=dtype)
    assert torch.equal(doubled(x), 2 * x)


def test_tuples_may_hold_tensors_and_other_tuples(device):
    x, y = torch.randn(200), torch.empty(100)
    output = collections.namedtuple("Output", "data factor")(y, 0.5)
    ops.add_all[(1,)](((x, 1), (x[1:], 2)), output, 100)
    assert torch.equal(y, (x[:100] + x[1::2]) * 0.5)


def test_a_view_changes_only_its_own_elements(device):
    whole = torch.arange(60.0).reshape(10, 6)
    expected = whole.clone()
    expected[1:, 3] = 2 * whole[1:, 1]
    ops.scale[(1,)](whole[1:, 1], whole[1:, 3], 9, 2.0, 6, 6)
    assert torch.equal(whole, expected)


def test_tensors_that_share_memory_share_it_on_the_device(device):
    array = numpy.zeros(8, "float32")
    base = torch.zeros(8)
    # The first pair has two storages that overlap, at addresses that are not multiples of 16.
    for first, second in [(torch.from_numpy(array[1:]), torch.from_numpy(array[3:])), (base, base[2:])]:
        out = torch.zeros(1)
        ops.write_then_read[(1,)](first, second, out)
        assert out.item() == second[0].item() == 7
    assert array.tolist() == [0, 0, 0, 7, 0, 0, 0, 0]


def test_a_reinterpreted_tensor_is_its_own_memory(device):
    bits = torch.tensor([1.5]).view(torch.int32)
    out = torch.zeros(1)
    ops.scale[(1,)](triton.reinterpret(bits, triton.language.float32), out, 1, 2.0)
    assert out.item() == 3


def test_numbers_keep_their_values(device):
    out = torch.zeros(4, dtype=torch.float64)
    ops.scalars[(1,)](out, -3, -(2**40), False, 1e300, None)
    assert out.tolist() == [-3, -(2**40), 2, float("inf")]


def test_addresses_in_a_table_or_a_number_are_followed(device):
    rows = [torch.full((4,), float(value)) for value in (1, 2, 3)]
    extra = torch.tensor([0.0, 10.0])
    addresses = [row.data_ptr() for row in rows]
    table, out = torch.tensor(addresses), torch.zeros(3)
    ops.gather_firsts[(3,)](table, extra.data_ptr() + 4, out)
    assert out.tolist() == [11, 12, 13]
    assert [row[1].item() for row in rows] == [-1, -1, -1]
    assert table.tolist() == addresses


@pytest.mark.parametrize("gpu", ["h100", "a100"])
def test_descriptors_from_the_host(gpu):
    with kernel_lab.cpu_device(gpu=gpu, sanitize=True):
        a = torch.randint(-3, 4, (100, 72)).half()
        b = torch.randint(-3, 4, (72, 96)).half()[:, 8:]
        c = torch.zeros(100, 88)
        descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, b, c)]
        compiled = ops.matmul_of_descriptors[(2, 2)](*descriptors, 72, 64)
    assert torch.equal(c, a.float() @ b.float())
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (gpu == "h100")
    assert compiled.n_regs > 0


def test_a_descriptor_that_the_kernel_makes_needs_an_allocator(device):
    x = torch.randn(40, 32)
    expected = 2 * x
    with pytest.raises(RuntimeError, match="allocator"):
        ops.double_through_own_descriptor[(3,)](x, 40, 32)
    triton.set_allocator(lambda size, _align, _stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    ops.double_through_own_descriptor[(3,)](x, 40, 32)
    assert torch.equal(x, expected)


def test_an_autotuner_launches_its_first_fit_once_and_keeps_nothing_for_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    y = torch.zeros(1, dtype=torch.int32)
    with kernel_lab.cpu_device():
        ops.add_block_size[(1,)](y)
    assert y.item() == ops.add_block_size.best_config.kwargs["BLOCK"] == 64
    assert not ops.add_block_size.cache
    assert not ops.add_block_size.fn.device_caches
    assert not list(tmp_path.rglob("*.autotune.json"))


def test_a_fault_is_raised_at_the_launch_and_the_kernels_line(device):
    y = torch.zeros(100)
    with pytest.raises(kernel_lab.Error, match=r"out-of-bounds write .* of `y`") as raised:
        ops.overrun[(1,)](y, 128)
    place = (ops.__file__, ops.line_of("overrun"))
    frames = traceback.extract_tb(raised.value.__traceback__)
    assert frames[0].line == "ops.overrun[(1,)](y, 128)"
    assert (frames[-1].filename, frames[-1].lineno) == place
    assert raised.value.status == "faulted"
    assert (raised.value.diagnostics[0].file, raised.value.diagnostics[0].line) == place
    assert not y.any()
    assert doubled(torch.ones(5)).sum() == 10


def imported(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text("import triton\nimport triton.language as tl\n" + text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


OVERRUN = "@triton.jit\ndef overrun(y):\n    tl.store(y + tl.arange(0, 128), 1.0)\n"


def file_of_fault(kernel, *args):
    with pytest.raises(kernel_lab.Error) as raised:
        kernel[(1,)](torch.zeros(100), *args)
    return raised.value.diagnostics[0].file


def test_a_fault_in_a_copy_of_a_file_names_the_copy(device, tmp_path):
    for path in (tmp_path / "first/kernels.py", tmp_path / "second/kernels.py"):
        assert file_of_fault(imported(path, OVERRUN).overrun) == str(path)


@pytest.mark.parametrize("call", ["overrun(y)", "helpers.overrun(y)", "PASSED(y)"])
def test_a_fault_in_a_copy_of_a_called_function_names_the_copy(device, tmp_path, call):
    text = f"@triton.jit\ndef caller(y, PASSED: tl.constexpr):\n    {call}\n"
    for path in (tmp_path / "first/helpers.py", tmp_path / "second/helpers.py"):
        helpers, kernels = imported(path, OVERRUN), imported(tmp_path / "kernels.py", text)
        vars(kernels).update(helpers=helpers, overrun=helpers.overrun)
        passed = helpers.overrun if call == "PASSED(y)" else None
        assert file_of_fault(kernels.caller, passed) == str(path)


def test_a_race_is_raised_only_under_the_sanitizer():
    x = torch.arange(1.0, 9.0)
    with kernel_lab.cpu_device(sanitize=True):
        total = torch.zeros(1)
        ops.atomic_sum[(8,)](x, total)
        assert total.item() == 36
        with kernel_lab.cpu_device(sanitize=False):
            ops.racy_sum[(8,)](x, total)
        with pytest.raises(kernel_lab.Error) as raised:
            ops.racy_sum[(8,)](x, total)
    found = raised.value.diagnostics[0]
    assert (found.code, found.line) == ("race", ops.line_of("race"))


def test_a_kernel_prints_and_asserts(device, capsys):
    with pytest.raises(kernel_lab.Error, match="x must be positive"):
        ops.report[(1,)](torch.tensor([-4]), debug=True, num_warps=1)
    assert "seen: -4" in capsys.readouterr().out


def test_a_launch_that_a_gpu_would_refuse_is_refused(device):
    x = torch.ones(5)
    with pytest.raises(kernel_lab.Error, match="65535"):
        ops.scale[(1, 70_000)](x, x, 5, 2.0)
    with pytest.raises(kernel_lab.Error, match="32 bits"):
        ops.scale[(1 << 70,)](x, x, 5, 2.0)
    with pytest.raises(kernel_lab.Error, match="`y` is on meta"):
        ops.scale[(1,)](x, torch.ones(5, device="meta"), 5, 2.0)


def test_an_interrupt_ends_a_kernel_that_hangs(device):
    # A shell starts a background job with interrupts ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ops.wait_for[(1,)](torch.ones(1, dtype=torch.int32))
    flag = torch.zeros(1, dtype=torch.int32)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        ops.wait_for[(1,)](flag)
    assert doubled(torch.ones(5)).sum() == 10


def test_one_engine_stays_warm_and_is_replaced_if_it_dies():
    with kernel_lab.cpu_device():
        doubled(torch.ones(5))
        process = current().engine._process
    with kernel_lab.cpu_device(gpu="H100"):
        assert current().engine._process is process
        process.kill()
        process.wait()
        assert doubled(torch.ones(5)).sum() == 10


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_its_own_engine(device):
    doubled(torch.ones(5))
    process = current().engine._process

    def launch():
        os._exit(0 if doubled(torch.ones(5)).sum() == 10 and current().engine._process is not process else 1)

    child = multiprocessing.get_context("fork").Process(target=launch)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert doubled(torch.ones(5)).sum() == 10
    assert current().engine._process is process


@pytest.mark.parametrize("gpu", ["gfx942", "h1000"])
def test_a_gpu_that_cannot_be_modelled_is_refused(gpu):
    with pytest.raises(kernel_lab.Error) as raised, kernel_lab.cpu_device(gpu=gpu):
        pass
    assert raised.value.status == "invalid"


def test_the_interpreter_is_not_mistaken_for_the_device(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(kernel_lab.Error, match="TRITON_INTERPRET"), kernel_lab.cpu_device():
        pass
