"""The share of the time in which a GPU runs a kernel: the figure that nvidia-smi shows."""

import ctypes
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref

# The driver's figure covers up to the last second.
SETTLING_SECONDS = 1.0
_BETWEEN_READINGS = 0.05


class Utilisation:
    def __init__(self, ordinal: int) -> None:
        cuda, self._nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
        bus, self._gpu = ctypes.create_string_buffer(32), ctypes.c_void_p()
        _check(cuda.cuInit(0) or cuda.cuDeviceGetPCIBusId(bus, len(bus), ordinal))
        _check(self._nvml.nvmlInit_v2() or self._nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, byref(self._gpu)))
        self._readings: list[int] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The work must last longer than SETTLING_SECONDS."""
        self._readings = []
        ended = threading.Event()
        reader = threading.Thread(target=self._read_until, args=(ended,))
        reader.start()
        try:
            yield
        finally:
            ended.set()
            reader.join()

    def share(self) -> float:
        return statistics.mean(self._readings) / 100 if self._readings else float("nan")

    def _read_until(self, ended: threading.Event) -> None:
        ended.wait(SETTLING_SECONDS)
        rates = (ctypes.c_uint * 2)()
        while not ended.wait(_BETWEEN_READINGS):
            _check(self._nvml.nvmlDeviceGetUtilizationRates(self._gpu, rates))
            self._readings.append(rates[0])


def _check(result: int) -> None:
    if result != 0:
        raise OSError(f"cannot read the GPU's utilisation: the driver gave error {result}")
