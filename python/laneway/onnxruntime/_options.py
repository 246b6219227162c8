"""The options of sessions and runs. docs/from-ort.md says what each does."""

from dataclasses import dataclass, field
from enum import IntEnum

from laneway.onnxruntime import _keys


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
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False)
    _operator_libraries: list[str] = field(default_factory=list, init=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        _keys.check_session_key(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry("SessionOptions", self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Only what the session reports changes: every size is as fast as a fixed one."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Does nothing: every size is as fast as a fixed one."""

    def register_custom_ops_library(self, path: str, /) -> None:
        """A model that needs the library runs on ONNX Runtime."""
        self._operator_libraries.append(path)

    def has_providers(self) -> bool:
        return False


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _keys.check_run_key(key)
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry("RunOptions", self._entries, key)


def is_set(options: SessionOptions | RunOptions, key: str) -> bool:
    """Also for the real package's options, which another module of the program may have made."""
    if isinstance(options, SessionOptions | RunOptions):
        return options._entries.get(key) == "1"
    try:
        return (getattr(options, "get_run_config_entry", None) or options.get_session_config_entry)(key) == "1"
    except RuntimeError:
        return False


def _entry(owner: str, entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} does not have configuration with key: {key}")
    return entries[key]
