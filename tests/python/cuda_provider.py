"""Runs requests on ONNX Runtime's CUDA provider, in a process of its own: two builds cannot share one."""

import os
import pickle
import subprocess
import sys

import binding

LIBRARY = os.environ.get("LANEWAY_ORT_CUDA_LIBRARY")


def run(path, requests):
    given = pickle.dumps((path, requests))
    return pickle.loads(
        subprocess.run([sys.executable, __file__], input=given, stdout=subprocess.PIPE, check=True).stdout
    )


if __name__ == "__main__":
    path, requests = pickle.load(sys.stdin.buffer)
    model = binding.Runtime("ort:CUDA", ort_library=LIBRARY).load(path)
    pickle.dump([model.run(feeds) for feeds in requests], sys.stdout.buffer)
