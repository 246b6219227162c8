"""The keys that ONNX Runtime knows, so that a misspelt one is not ignored in silence."""

import difflib
from collections.abc import Collection

from laneway.onnxruntime._errors import warn_once

NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
WRITE_CONTEXT = "ep.context_enable"
NO_SYNCHRONIZE = "disable_synchronize_execution_providers"


def _keys(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + key for key in text.split())


_CUDA = _keys("""
    device_id gpu_mem_limit user_compute_stream has_user_compute_stream use_tf32 arena_extend_strategy
    cudnn_conv_algo_search cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d do_copy_in_default_stream
    enable_cuda_graph enable_skip_layer_norm_strict_mode fuse_conv_bias gpu_external_alloc gpu_external_free
    gpu_external_empty_cache prefer_nhwc sdpa_kernel tunable_op_enable tunable_op_tuning_enable
    tunable_op_max_tuning_duration_ms use_ep_level_unified_stream
""")

_RUN = _keys(f"memory.enable_memory_arena_shrinkage gpu_graph_id {NO_SYNCHRONIZE}")

_SESSION = _keys(
    """
    allow_released_opsets_only collect_node_memory_stats_to_file compile_only debug_layout_transformation
    disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover disable_model_compile
    disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base enable_dq_matmulnbits_fusion
    enable_quant_qdq_cleanup enable_saved_runtime_optimizations fail_on_suboptimal_compiled_model force_spinning_stop
    gqa_value_layout graph_optimizations_loop_level inter_op.allow_spinning inter_op.spin_backoff_max
    inter_op.spin_duration_us intra_op.allow_spinning intra_op.spin_backoff_max intra_op.spin_duration_us
    intra_op_thread_affinities layer_assignment_settings load_model_format max_shape_override
    model_external_initializers_file_folder_path name_based_layer_assignment node_partition_config_file
    optimized_model_external_initializers_file_name optimized_model_external_initializers_min_size_in_bytes
    qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size qdqisint8allowed record_ep_graph_assignment_info
    resource_cuda_partitioning_settings save_external_prepacked_constant_initializers save_model_format
    set_denormal_as_zero strict_shape_type_inference use_device_allocator_for_initializers use_env_allocators
    use_memory_mapped_ort_model use_ort_model_bytes_directly use_ort_model_bytes_for_initializers x64quantprecision
    """,
    "session.",
) | _keys(
    """
    constant_folding_max_output_size_in_bytes disable_specified_optimizers enable_cast_chain_elimination
    enable_gelu_approximation enable_memory_probe_recompute_config memory_optimizer_config minimal_build_optimizations
    """,
    "optimization.",
)

_WHERE = (
    (_SESSION, "SessionOptions.add_session_config_entry"),
    (_RUN, "RunOptions.add_run_config_entry"),
    (_CUDA, "the options of CUDAExecutionProvider"),
)


def check_session_key(key: str) -> None:
    if not key.startswith(("ep.", "mlas.")):
        _check("session option", key, _SESSION)


def check_run_key(key: str) -> None:
    if not key.startswith("qnn."):
        _check("run option", key, _RUN)


def check_cuda_key(key: str) -> None:
    if not key.startswith("trt_"):
        _check("CUDA provider option", key, _CUDA)


def _check(kind: str, key: str, known: Collection[str]) -> None:
    if key in known:
        return
    message = f'neither ONNX Runtime nor Laneway knows the {kind} "{key}"'
    homes = {_letters(other): (other, where) for keys, where in _WHERE for other in keys}
    for match in difflib.get_close_matches(_letters(key), homes, n=1, cutoff=0.55):
        right, where = homes[match]
        message += f'; did you mean "{right}"' + ("?" if right in known else f", in {where}?")
    warn_once(message)


def _letters(key: str) -> str:
    """What a key has in common with the name of its C constant, which is often typed in its place."""
    letters = key.lower().replace("_", "").replace(".", "")
    for prefix in ("kort", "run", "session", "options", "config"):
        letters = letters.removeprefix(prefix)
    return letters
