"""`laneway doctor`."""

import os
import re
import shutil
from pathlib import Path

import onnxruntime
import pytest
from command_line import Command

NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}


@pytest.fixture
def doctor(cli, tmp_path):
    laneway = Command(cli, tmp_path)

    def report(*arguments, program=cli, **keywords):
        laneway.program = program
        printed = laneway("doctor", *arguments, **{"LANEWAY_CACHE_DIR": str(tmp_path / "cache")} | keywords).stdout
        rows = re.findall(r"^(\S.{13})(ok|missing) +(.*(?:\n {23}.*)?)", printed, re.M)
        return {part.strip(): f"{state}: {found}" for part, state, found in rows} | {"last": printed.splitlines()[-1]}

    return report


def test_it_gives_versions_and_paths(doctor, tmp_path):
    (tmp_path / "cache").mkdir(mode=0o700)
    (tmp_path / "cache" / f"{32 * '0'}.laneway").write_bytes(bytes(2048))
    report = doctor(LANEWAY_CACHE_SIZE="64MiB", **NO_GPU)
    for part, major, file in [("NVRTC", "1[23]", "nvrtc"), ("cuBLASLt", "1[23]", "cublasLt"), ("cuDNN", "9", "cudnn")]:
        found = re.fullmatch(rf"ok: {major}(?:\.\d+)+, (/.*/lib{file}\.so[.\d]*)", report[part])
        assert found, report[part]
        assert Path(found[1]).is_file()
    assert report["ONNX Runtime"].startswith(f"ok: {onnxruntime.__version__}, {os.environ['LANEWAY_ORT_LIBRARY']};")
    assert report["ONNX Runtime"].endswith("CPU")
    assert report["cache"] == f"ok: {tmp_path / 'cache'}, holding 2.0 KiB of at most 64 MiB"
    assert report["last"] == "By default, models run on cpu."


def test_it_says_what_is_missing_and_how_to_get_it(doctor, cli, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    alone = shutil.copy(cli, tmp_path)
    report = doctor("--ort-library", "absent.so", program=alone, status=1, LANEWAY_CACHE_DIR="open", **NO_GPU)
    assert re.match(r"missing: .*driver.*\n.*Turing", report["driver"])
    assert re.match(r"missing: .*absent\.so.*\n.*no cpu", report["ONNX Runtime"])
    assert re.match(r"missing: .*libboost-dev", report["server"])
    assert re.match(r"missing: open can be written by anyone; set LANEWAY_CACHE_DIR", report["cache"])
    assert report["last"] == "By default, no model can run."
    assert re.match(r"missing: cannot create .*LANEWAY_CACHE_DIR", doctor(LANEWAY_CACHE_DIR="ids.npy/cache")["cache"])


@pytest.mark.gpu
def test_it_finds_the_gpu(doctor):
    report = doctor()
    assert re.fullmatch(r"ok: ([\d.]+, )?for CUDA \d+\.\d+, /.*libcuda\.so\.1", report["driver"])
    assert re.fullmatch(r"ok: .+, sm_\d+, \d+ multiprocessors, .+ free of .+", report["cuda:0"])
    assert report["last"] == "By default, models run on cuda:0."
