"""What the drop-in takes from ONNX Runtime's extension module, for where that is not installed."""
# ruff: noqa: N818

from dataclasses import dataclass, field
from enum import IntEnum


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Slots make a misspelt attribute an error, as it is in ONNX Runtime.
@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _config: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry("SessionOptions", self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Does nothing: every size is as fast as a fixed one."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Does nothing: every size is as fast as a fixed one."""

    def register_custom_ops_library(self, path: str, /) -> None:
        """Does nothing: a model that needs the library is refused."""

    def has_providers(self) -> bool:
        return False


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry("RunOptions", self._config, key)


def _entry(owner: str, entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} does not have configuration with key: {key}")
    return entries[key]


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class NotImplemented(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


def set_seed(seed: int, /) -> None:
    """Does nothing: only the engine draws numbers."""


def set_default_logger_severity(severity: int, /) -> None:
    """Does nothing; LANEWAY_LOG sets how much Laneway says."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Does nothing; LANEWAY_LOG sets how much Laneway says."""


def disable_telemetry_events() -> None:
    """Does nothing; Laneway has no telemetry."""
