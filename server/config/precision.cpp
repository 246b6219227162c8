#include "server/config/precision.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "server/config/model_config.h"

namespace lw::server {
namespace {

std::string in_lower_case(std::string word) {
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

// Providers name these as they like: precision_mode, trt_fp16_enable, use_tf32. Empty where it chooses none.
std::string precision_of_parameter(const std::string& written_key, const std::string& written_value) {
  const std::string key = in_lower_case(written_key);
  std::string value = in_lower_case(written_value);
  const auto mentions = [&](const char* word) { return key.find(word) != std::string::npos; };
  const bool is_on = value == "1" || value == "true";
  const bool is_off = value == "0" || value == "false";
  if (key == "use_tf32") {
    if (is_on || is_off) return is_on ? "" : "fp32";
  } else if (mentions("precision")) {
    if (value == "fp32" || value == "fp16" || value == "bf16") return value;
  } else if (mentions("calibration") || is_off ||
             std::ranges::none_of(std::array{"fp16", "bf16", "fp8", "int8"}, mentions)) {
    return "";
  } else if (is_on && (key == "trt_fp16_enable" || key == "trt_bf16_enable")) {
    return mentions("fp16") ? "fp16" : "bf16";
  }
  refuse_config("the parameter {} is {}, and Laneway's precisions are FP32, FP16 and BF16; remove it or choose one",
                quote(written_key), quote(written_value));
}

}  // namespace

std::string configured_precision(const triton::ModelConfig& config) {
  // Triton's CPU instances compute in float32, whatever the GPU's accelerators say.
  const auto is_on_cpu = [](const triton::InstanceGroup& group) { return group.kind() == group.KIND_CPU; };
  const bool is_all_on_cpu =
      !config.instance_group().empty() && std::ranges::all_of(config.instance_group(), is_on_cpu);
  std::vector<std::string> chosen{is_all_on_cpu ? "fp32" : ""};
  for (const triton::ParameterEntry& entry : config.parameters()) {
    chosen.push_back(precision_of_parameter(entry.key(), entry.value().string_value()));
  }
  const auto& accelerators = config.optimization().execution_accelerators();
  for (const auto* list : {&accelerators.gpu_execution_accelerator(), &accelerators.cpu_execution_accelerator()}) {
    for (const triton::Plugin& accelerator : *list) {
      const std::string& name = accelerator.name();
      if (name != "tensorrt" && name != "cuda" && name != "openvino") {
        refuse_config("execution_accelerators has {}, whose effect on the answers is not known; remove it",
                      quote(name));
      }
      for (const triton::StringEntry& entry : accelerator.parameters()) {
        chosen.push_back(precision_of_parameter(entry.key(), entry.value()));
      }
    }
  }
  for (const char* precision : {"fp32", "fp16", "bf16"}) {
    if (std::ranges::count(chosen, precision) > 0) return precision;
  }
  return "";
}

}  // namespace lw::server
