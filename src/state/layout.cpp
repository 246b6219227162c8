#include "state/layout.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/pages.h"

namespace lw::state {
namespace {

using Ports = std::vector<TensorInfo>;

std::optional<size_t> port_named(const Ports& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  return found == ports.end() ? std::nullopt : std::optional<size_t>(found - ports.begin());
}

size_t require_port(const Ports& ports, std::string_view role, const std::string& name) {
  if (const std::optional<size_t> port = port_named(ports, name)) return *port;
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &TensorInfo::name);
  fail(ErrorKind::InvalidArgument, "state: the model has no {} {}; did you mean {}?", role, quote(name),
       quote(nearest(name, names)));
}

bool has_word(const std::string& name, std::string_view word) { return name.find(word) != std::string::npos; }

// The names that exporters give the output which feeds this input.
std::vector<std::string> likely_outputs(const std::string& input) {
  constexpr std::string_view kOptimums = "past_key_values";
  std::vector<std::string> names{input + "N", "new_" + input, "next_" + input, input + "_next"};
  if (input.starts_with(kOptimums)) names.push_back("present" + input.substr(kOptimums.size()));
  if (input.starts_with("past")) names.push_back("present" + input.substr(4));
  if (input == "h" || input == "c" || input == "h0" || input == "c0") names.push_back(input.substr(0, 1) + "n");
  if (has_word(input, "state") || has_word(input, "cache")) {
    names.push_back(input + "_out");
    if (input.starts_with("in_")) names.push_back("out_" + input.substr(3));
    if (input.ends_with("_in")) names.push_back(input.substr(0, input.size() - 2) + "out");
  }
  return names;
}

bool is_of_encoder(const TensorInfo& input) {
  return has_word(input.name, ".encoder.") || has_word(input.name, "_cross_");
}

// Tokens come before features, or else last. A decoder's own cache of a fixed size is replaced.
std::optional<int> likely_axis(const TensorInfo& input) {
  const auto rank = static_cast<int>(input.shape.size());
  if (!input.name.starts_with("past") || rank < 3) return std::nullopt;
  for (const int axis : {rank - 2, rank - 1}) {
    if (input.shape[axis] < 0) return axis;
  }
  return is_of_encoder(input) ? std::optional(rank - 2) : std::nullopt;
}

class Finder {
 public:
  Finder(const Signature& signature, Layout& layout)
      : inputs_(signature.inputs), outputs_(signature.outputs), layout_(layout) {}

  void find_by_names() {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const TensorInfo& declared = inputs_[input];
      std::optional<size_t> output;
      for (const std::string& name : likely_outputs(declared.name))
        output = output ? output : port_named(outputs_, name);
      const std::optional<int> axis = likely_axis(declared);
      const bool is_encoded = axis && is_of_encoder(declared);
      if (!is_plain(declared.dtype) || (output ? outputs_[*output].dtype != declared.dtype : !is_encoded)) continue;
      add(input, output, axis, is_encoded ? kEncoded : kAppended);
    }
  }

  void add_named(const NamedPair& pair) {
    const size_t input = require_port(inputs_, "input", pair.input);
    const size_t output = require_port(outputs_, "output", pair.output);
    const TensorInfo& declared = inputs_[input];
    const auto refuse = [&](const std::string& cause) {
      fail(ErrorKind::InvalidArgument, "state: {} cannot feed {}: {}", quote(pair.output), quote(pair.input), cause);
    };
    if (layout_.may_be_absent[input] || layout_.is_state[output]) refuse("one of them is in another pair");
    if (!is_plain(declared.dtype) || declared.dtype != outputs_[output].dtype)
      refuse(text("they are {} and {}", format_type(outputs_[output]), format_type(declared)));
    if (pair.axis && (*pair.axis >= std::ssize(declared.shape) || declared.shape[*pair.axis] >= 0))
      refuse(text("{} has no free axis {} to grow along", format_type(declared), *pair.axis));
    add(input, output, pair.axis, kAppended);
  }

  void find_supplies() {
    for (const char* name : {"inputs_embeds", "decoder_input_ids", "input_ids"}) {
      if (const std::optional<size_t> input = of_rank(name, 2, 3)) layout_.tokens = input;
    }
    if (!layout_.tokens || layout_.caches[kAppended].tensors.empty()) {
      layout_.tokens.reset();
      return;
    }
    const auto supply = [&](std::optional<size_t> input, Supply kind) {
      if (!input) return;
      layout_.supplies[*input] = kind;
      layout_.may_be_absent[*input] = true;
    };
    const std::optional<size_t> own_mask = of_rank("decoder_attention_mask", 2, 2);
    supply(own_mask ? own_mask : of_rank("attention_mask", 2, 2), Supply::Mask);
    supply(of_rank("position_ids", 1, 3), Supply::Positions);
    supply(of_rank("cache_position", 1, 1), Supply::Positions);
    supply(of_rank("use_cache_branch", 0, 1), Supply::HasPast);

    layout_.encoder_state = of_rank("encoder_hidden_states", 3, 3);
    if (layout_.encoder_state) add(*layout_.encoder_state, std::nullopt, std::nullopt, kEncoded);
    const std::optional<size_t> mask = of_rank("encoder_attention_mask", 2, 2);
    if (!mask || (!layout_.encoder_state && layout_.caches[kEncoded].tensors.empty())) return;
    add(*mask, std::nullopt, std::nullopt, kEncoded);
    supply(mask, Supply::EncoderMask);
  }

 private:
  std::optional<size_t> of_rank(std::string_view name, size_t least, size_t most) const {
    const std::optional<size_t> input = port_named(inputs_, name);
    if (!input || layout_.may_be_absent[*input]) return std::nullopt;
    const TensorInfo& declared = inputs_[*input];
    const bool fits = declared.has_shape && declared.shape.size() >= least && declared.shape.size() <= most;
    return fits && is_plain(declared.dtype) ? input : std::nullopt;
  }

  void add(size_t input, std::optional<size_t> output, std::optional<int> axis, CacheId id) {
    StateTensor tensor{input, output, inputs_[input].dtype};
    layout_.may_be_absent[input] = true;
    if (output) layout_.is_state[*output] = true;
    if (!axis) return layout_.whole.push_back(std::move(tensor));

    // A free size is the batch of one sequence, unless the output has it fixed.
    tensor.token_shape = inputs_[input].shape;
    Shape later;
    if (output)
      later = outputs_[*output].likely_shape.empty() ? outputs_[*output].shape : outputs_[*output].likely_shape;
    for (size_t i = 0; i < tensor.token_shape.size(); ++i) {
      int64_t& size = tensor.token_shape[i];
      if (size < 0) size = i < later.size() && later[i] > 0 ? later[i] : 1;
    }
    tensor.token_shape[tensor.axis = *axis] = 1;
    CacheLayout& cache = layout_.caches.at(id);
    tensor.offset = cache.entry_bytes;
    cache.entry_bytes += tensor.token_bytes();
    cache.tensors.push_back(std::move(tensor));
    layout_.is_cached[input] = true;
  }

  const Ports& inputs_;
  const Ports& outputs_;
  Layout& layout_;
};

// As many as fill a size that the device allocates without waste.
int64_t tokens_in_a_page(size_t entry_bytes) {
  constexpr size_t kFewest = 16;
  constexpr size_t kEnough = 64;
  const size_t bytes = std::max(std::min(std::bit_ceil(kEnough * entry_bytes), kPageBytes),
                                kFewest * entry_bytes > kPageBytes ? in_whole_pages(kFewest * entry_bytes) : 0);
  return static_cast<int64_t>(bytes / entry_bytes);
}

}  // namespace

Shape StateTensor::shape_with(int64_t tokens) const {
  Shape shape = token_shape;
  shape[axis] = tokens;
  return shape;
}

bool CacheLayout::has_one_type() const {
  return std::ranges::all_of(tensors, [&](const StateTensor& tensor) { return tensor.dtype == tensors[0].dtype; });
}

Layout::Layout(const Signature& signature, std::span<const NamedPair> named)
    : supplies(signature.inputs.size()),
      may_be_absent(signature.inputs.size()),
      is_cached(signature.inputs.size()),
      is_state(signature.outputs.size()) {
  Finder finder(signature, *this);
  if (named.empty()) finder.find_by_names();
  for (const NamedPair& pair : named) finder.add_named(pair);
  finder.find_supplies();
  for (CacheLayout& cache : caches) cache.page_tokens = tokens_in_a_page(std::max<size_t>(cache.entry_bytes, 1));
}

}  // namespace lw::state
