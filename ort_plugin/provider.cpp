#include "ort_plugin/provider.h"

#include "base/log.h"
#include "ort_plugin/encode.h"
#include "ort_plugin/partition.h"
#include "ort_plugin/report.h"

namespace lw::plugin {
namespace {

// From this release on, a fused node gets the values that its subgraphs capture.
constexpr uint32_t kFirstToFuseCaptures = 27;

// Before this release, the names that one session's graphs get for their fused nodes clash.
constexpr uint32_t kFirstToFuseTwice = 24;

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const DeviceMemory* memory, uint32_t ort_minor)
    : OrtEp{kOrtVersion}, memory_(memory), ort_minor_(ort_minor) {
  try {
    open(session);
  } catch (const Error& error) {
    // Python answers an error here by moving to the CPU, which suits only a missing device. Compile's errors stand.
    if (error.kind() == ErrorKind::DeviceUnavailable) throw;
    wrong_option_ = std::current_exception();
  }
  GetName = [](const OrtEp* self) noexcept { return static_cast<const Provider*>(self)->name(); };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    OrtStatus* status = guarded([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
    // ONNX Runtime only logs it, and goes on without Laneway.
    if (status != nullptr) report(false, Ort::GetApi().GetErrorMessage(status));
    return status;
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, size_t count, OrtNodeComputeInfo** fused,
               OrtNode**) noexcept {
    return guarded([&] {
      auto& provider = *static_cast<Provider*>(self);
      for (size_t i = 0; i < count; ++i)
        fused[i] = provider.compile(Ort::ConstGraph(graphs[i]), Ort::ConstNode(nodes[i])).release();
      provider.announce();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** fused, size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(fused, count)) delete static_cast<FusedNode*>(node);
  };
  if (memory == nullptr) return;
  CreateSyncStreamForDevice = [](OrtEp* self, const OrtMemoryDevice*, OrtSyncStreamImpl** stream) noexcept {
    const auto& provider = *static_cast<Provider*>(self);
    return guarded([&] { *stream = provider.memory_->wrap_stream(provider.options_.stream); });
  };
}

void Provider::open(const OrtSessionOptions* session) {
  options_ = read_options(session, name());
  const std::string device =
      resolve_device(options_.device.value_or(memory_ != nullptr ? memory_->device() : default_device()));
  if (memory_ != nullptr && device != memory_->device()) {
    fail(ErrorKind::InvalidArgument, R"(option "device" is {}, but this one of the provider's devices is {})",
         quote(device), memory_->device());
  }
  if (!device.empty()) runtime_ = open_runtime(device, views_of(options_.runtime));
}

void Provider::claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
  if (!runtime_ && !wrong_option_) return report(false, "there is no GPU, or the device is cpu");
  is_subgraph_ = graph.GetParentNode() != nullptr;
  if (ort_minor_ < kFirstToFuseTwice && (is_subgraph_ || is_announced_)) return;
  const bool takes_control_flow = ort_minor_ >= kFirstToFuseCaptures;
  const Partition found = partition(graph, takes_control_flow);
  // Bodies are offered before the node that they belong to, which can be taken only if they are left as they are.
  if (is_subgraph_ && takes_control_flow && found.left.empty()) return;

  model_name_ = model_name(graph);
  operators_left_ = found.left;
  graph_inputs_.clear();
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) graph_inputs_.insert(input.GetName());
  if (found.groups.empty()) report(false, text("the engine lacks the operators of {}", model_name_));
  const OrtNodeFusionOptions fusion{.ort_version_supported = kOrtVersion, .drop_constant_initializers = true};
  for (const Nodes& group : found.groups) {
    const std::vector<const OrtNode*> nodes(group.begin(), group.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
}

std::unique_ptr<FusedNode> Provider::compile(const Ort::ConstGraph& graph, const Ort::ConstNode& node) {
  if (wrong_option_) std::rethrow_exception(wrong_option_);
  const auto declared = [&](const std::string& value) {
    // What a loop carries may even change its rank.
    if (is_subgraph_) return Declared::Type;
    return graph_inputs_.contains(value) ? Declared::Sizes : Declared::Rank;
  };
  const EncodedModel encoded = encode_model(graph, graph.GetNodes(), node.GetOutputs(), declared, false);
  std::vector<laneway_option> options = views_of(options_.model);
  options.push_back({"external_data_folder", encoded.data_folder.c_str()});
  laneway_model* model = nullptr;
  check(laneway_model_load_bytes(runtime_.get(), encoded.bytes.data(), encoded.bytes.size(), options.data(),
                                 options.size(), &model));
  return std::make_unique<FusedNode>(OwnedModel(model), node, memory_);
}

void Provider::announce() {
  if (std::exchange(is_announced_, true)) return;
  report(true, operators_left_.empty() ? model_name_ : text("{} but for {}", model_name_, join(operators_left_, "/")));
  if (!operators_left_.empty())
    log(LogLevel::Notice, text("{}: these operators are left to ONNX Runtime: {}", model_name_, join(operators_left_)));
}

}  // namespace lw::plugin
