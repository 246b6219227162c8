"""Signals, exit, fork, import order and the command: each in a process of its own, outside the checkout."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from small_models import LONG, NEGATE, SLOW

import laneway

PRELUDE = f"""
import os, signal, threading, time
import numpy as np
import laneway
ones = lambda size: {{"x": np.ones((size, size), np.float32)}}
load = lambda device: laneway.Runtime(device, max_lanes=1, max_queue=4).load({SLOW!r}, max_batch=1)
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, env=None, is_quiet=True):
        command = [sys.executable, *arguments]
        env = os.environ | {"LANEWAY_LOG": "warning"} | (env or {})
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        assert not (is_quiet and result.stderr)
        return result.stdout

    return run


def program(body):
    return "-c", PRELUDE + textwrap.dedent(body)


def test_ctrl_c_interrupts_every_wait(python):
    printed = python(
        *program(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = load("reference")
        running = model.submit(ones({LONG * 3 // 2}))
        while model.runtime.stats()["running"] == 0:
            time.sleep(0.001)
        waits = [
            lambda: model.run(ones(2)),
            running.result,
            lambda: list(model.map([ones(2)])),
            lambda: [model.submit(ones(2)) for _ in range(5)],
        ]
        for wait in waits:
            try:
                threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
            except KeyboardInterrupt:
                print(running.done())
        print(model.run(ones(3))["y"])
    """)
    )
    assert printed.split() == ["False"] * 4 + ["3.0"]


def test_exit_with_work_in_flight_is_clean(python, any_device):
    printed = python(
        *program(f"""
        model = load("{any_device}")
        def forever(run, argument):
            while True:
                run(argument)
        for way in (model.run, model.submit, lambda inputs: list(model.map([inputs] * 9))):
            threading.Thread(target=forever, args=(way, ones(100)), daemon=True).start()
        results = model.map([ones(200)] * 9, window=3)
        print(next(results)["y"])
        futures = [model.submit(ones(200)) for _ in range(3)]
    """)
    )
    assert printed == "200.0\n"


IN_CHILD = """
        def in_child(*actions):
            if os.fork() == 0:
                for action in actions:
                    try:
                        print(action(), flush=True)
                    except laneway.UnsupportedError as error:
                        print("spawn" in str(error), flush=True)
                raise SystemExit
            assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_forked_child_runs_models_and_the_parent_goes_on(python, device):
    body = f"""{IN_CHILD}
        model = load("{device}")
        future = model.submit(ones(300))
        def by_the_finisher():
            import concurrent.futures
            (done,), _ = concurrent.futures.wait([model.submit(ones(3))])
            return done.result()["y"]
        in_child(lambda: model.run(ones(2))["y"], by_the_finisher, lambda: load("{device}").run(ones(4))["y"])
        print(future.result()["y"])
    """
    assert python("-W", "ignore::DeprecationWarning", *program(body)).split() == ["2.0", "3.0", "4.0", "300.0"]


def test_a_fork_in_the_middle_of_a_run_leaves_the_child_no_lock(python):
    body = """
        model, endings = load("cpu"), set()
        for delay in range(200):
            future, start = model.submit(ones(300)), time.perf_counter()
            while time.perf_counter() < start + delay * 3e-6:
                pass
            if os.fork() == 0:
                signal.alarm(10)
                os._exit(0 if model.run(ones(300))["y"] == 300 else 1)
            endings.add(os.wait()[1])
            future.result()
        print(endings)
    """
    assert python("-W", "ignore::DeprecationWarning", *program(body)).split() == ["{0}"]


@pytest.mark.gpu
def test_a_gpu_is_refused_after_a_fork_and_the_parent_goes_on(python):
    body = f"""{IN_CHILD}
        in_child(lambda: load("cuda").run(ones(2))["y"])
        model, on_cpu = load("cuda"), load("cpu")
        future = model.submit(ones(300))
        in_child(
            lambda: model.run(ones(2)),
            lambda: model.submit(ones(2)),
            lambda: laneway.pinned_empty(3),
            lambda: on_cpu.run(ones(4))["y"],
        )
        print(future.result()["y"])
    """
    printed = python("-W", "ignore::DeprecationWarning", *program(body))
    assert printed.split() == ["2.0", "True", "True", "True", "4.0", "300.0"]


ORDERS = ["laneway, torch, onnxruntime", "torch, onnxruntime, laneway", "onnxruntime, laneway, torch"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_it_shares_a_process_with_torch_and_onnxruntime(python, order, device):
    """Each library runs before the next is imported."""
    uses = {
        "laneway": f"laneway.load(model, device='{device}').run(x)['y']",
        "torch": f"(torch.from_numpy(x['x']).to('{device}') @ torch.ones(8, 8, device='{device}')).max().item()",
        "onnxruntime": "onnxruntime.InferenceSession(model, providers=['CPUExecutionProvider']).run(None, x)[0]",
    }
    lines = ["import numpy", f"model = {SLOW!r}", "x = {'x': numpy.ones((8, 8), 'float32')}"]
    lines += [f"import {name}; print({uses[name]})" for name in order.split(", ") * 2]
    assert python("-c", "\n".join(lines), is_quiet=False).split() == ["8.0"] * 6


@pytest.mark.parametrize("first", ["laneway", "onnxruntime"])
def test_cpu_shares_its_library_with_onnxruntime(python, first):
    uses = {
        "laneway": "print(load('cpu').run(ones(3))['y'])",
        "onnxruntime": f"import onnxruntime; print(onnxruntime.InferenceSession({SLOW!r}).run(None, ones(3))[0])",
    }
    assert python(*program("\n".join([uses.pop(first), *uses.values()])), is_quiet=False).split() == ["3.0", "3.0"]


def test_importing_loads_no_driver_and_auto_runs_without_one(python):
    body = """
        print(any(name in open("/proc/self/maps").read() for name in ("libcuda", "libcudnn", "libonnxruntime")))
        model = load("auto")
        print(model.device, model.run(ones(2))["y"])
    """
    assert python(*program(body), env={"CUDA_VISIBLE_DEVICES": ""}).split() == ["False", "cpu", "2.0"]


def test_the_package_has_the_command(python, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NEGATE)
    assert laneway.__version__ in python("-m", "laneway", "--version")
    assert "float32 [n]" in python("-m", "laneway", "inspect", "model.onnx")


def test_the_installed_package_has_its_script_types_and_headers():
    package = Path(laneway.__file__).parent
    assert laneway.__version__ in subprocess.check_output(
        [Path(sys.executable).with_name("laneway"), "--version"], text=True
    )
    for file in ("py.typed", "_core.pyi", "include/laneway/laneway.hpp", "lib/cmake/laneway/laneway-config.cmake"):
        assert (package / file).is_file()


def test_too_old_a_driver_is_named_with_a_way_out(python, tmp_path):
    source = b"int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
    subprocess.run(["cc", "-xc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", "-"], input=source, check=True)
    body = """
        try:
            load("cuda")
        except laneway.DeviceUnavailableError as error:
            print(error)
    """
    printed = python(*program(body), env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert re.search(r"for CUDA 1[23].* only CUDA 11\.4.* ort:CUDA", printed)
