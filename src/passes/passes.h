// Each pass takes a graph without dead nodes and gives one that computes the same.
#pragma once

#include <optional>

#include "base/precision.h"
#include "ir/graph.h"

namespace lw::passes {

// Inputs stay, used or not.
ir::Graph remove_dead_nodes(ir::Graph graph);

// Makes a map and a reduction of each small matmul of constants, which loading then computes. An adapter that is added
// to its weights, a spectral norm and a network over relative positions all become plain weights. Nothing if there
// is none, as in most models.
std::optional<ir::Graph> expand_constant_matmuls(const ir::Graph& graph);

// Quantises the tensors that a concatenation, a split or a max pool moves, instead of its result. The kernels that
// compute them can then store the bytes. Dequantising and quantising again with the same scale goes.
ir::Graph quantize_early(const ir::Graph& graph);

// Finds softmax(f(q k^T)) v by what it computes, for any pointwise f and any reshapes in between. The softmax may be
// quantised.
ir::Graph fuse_attention(const ir::Graph& graph, Precision precision);

// Gives each score function the least work for a query and a key. What varies with one of them alone, or with their
// distance, is stored, and masks are marked so that kernels can skip what they hide.
ir::Graph factor_scores(const ir::Graph& graph);

// Turns projections of one tensor that feed attention into one matmul.
ir::Graph merge_projections(const ir::Graph& graph);

// Reorders a matmul's weights so that the two columns which a gate or a rotary embedding combines are neighbours. That
// map can then be its epilogue.
ir::Graph pair_columns(const ir::Graph& graph);

// Sets each GEMM's least precision. It is float32 for one that makes angles, coordinates, indices or spectra, or
// whose inner axis is too short for rounding to gain speed, and TF32 where float16 lacks the range.
ir::Graph protect_gemms(ir::Graph graph, Precision precision);

// The first four of the above, the other three, and all, verifying the graph after each.
ir::Graph optimise_attention(ir::Graph graph, Precision precision);
ir::Graph optimise_gemms(ir::Graph graph, Precision precision);
ir::Graph optimise(ir::Graph graph, Precision precision);

// Gives a convolution of few channels or filters enough for tensor cores: a window's taps join them, or small groups
// join in one whose filters are mostly zeros.
ir::Graph widen_convolutions(const ir::Graph& graph, Precision precision);

// Pads a convolution's input channels, and a large matmul's inner axis, with zeros to a multiple of 16 bytes. That is
// the unit that tensor-core kernels load.
ir::Graph align_channels(const ir::Graph& graph, Precision precision);

// Those two. They come after packing, which would need a table for each element of a window's run.
ir::Graph for_tensor_cores(const ir::Graph& graph, Precision precision);

// Makes a map and a reduction of each matmul that would leave most of a tile empty: tiny matrices, and a matrix that is
// no weight by a vector. Those are bound by memory, and read their operands however they lie.
ir::Graph expand_small_matmuls(const ir::Graph& graph);

// Cuts the long inner axis of a matmul with a small result into slices, each a matrix of its own, and adds up what they
// give. A cluster of blocks cannot split it far enough to fill the GPU.
ir::Graph split_long_matmuls(const ir::Graph& graph);

// Lets scatters combine their updates with atomics. That moves the last bits of floats from run to run, so with
// `keeps_bits` it is done for integers alone. The sorts that they no longer need are left dead.
ir::Graph unorder_scatters(ir::Graph graph, bool keeps_bits);

// Makes one graph serve many requests of equal shapes at once: inputs and outputs get a new first axis, whose size is
// added as the last free size. There must be no obstacle.
ir::Graph stack_requests(const ir::Graph& graph);

// Why stack_requests cannot be used, for people; empty if it can.
std::string find_obstacle_to_stacking(const ir::Graph& graph);

// Removes what a pass has left dead, dumps the graph under the name of the pass, and verifies it.
ir::Graph tidied(ir::Graph graph, const char* pass);

}  // namespace lw::passes
