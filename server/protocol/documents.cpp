#include "server/protocol/documents.h"

#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

#include "server/protocol/json.h"

namespace lw::server {
namespace {

using Json = nlohmann::json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// One message in both formats, where each field has a name in JSON and a number in protobuf.
class Document {
 public:
  Document& string(const char* name, uint32_t field, std::string_view value) {
    json_[name] = value;
    return add(field, value);
  }

  Document& strings(const char* name, uint32_t field, const std::vector<std::string>& values) {
    for (const std::string& value : values) add(field, value).json_[name].push_back(value);
    return *this;
  }

  Document& number(const char* name, uint32_t field, uint64_t value) { return choice(name, field, value, value); }

  Document& choice(const char* name, uint32_t field, Json shown, uint64_t value) {
    json_[name] = std::move(shown);
    protozero::pbf_writer(wire_).add_uint64(field, value);
    return *this;
  }

  Document& sizes(const char* name, uint32_t field, const Shape& values) {
    json_[name] = values;
    protozero::pbf_writer(wire_).add_packed_int64(field, values.begin(), values.end());
    return *this;
  }

  Document& message(const char* name, uint32_t field, const Document& value) {
    json_[name] = value.json_;
    return add(field, value.wire_);
  }

  template <typename Items, typename Describe>
  Document& messages(const char* name, uint32_t field, const Items& items, const Describe& describe) {
    json_[name] = Json::array();
    for (const auto& item : items) {
      const Document value = describe(item);
      add(field, value.wire_).json_[name].push_back(value.json_);
    }
    return *this;
  }

  // An entry of a map from strings to messages.
  Document& entry(const char* name, uint32_t field, const std::string& key, const Document& value) {
    json_[name][key] = value.json_;
    return add(field, Document().add(1, key).add(2, value.wire_).wire_);
  }

  Document& string_map(const char* name, uint32_t field, const std::map<std::string, std::string>& entries) {
    json_[name] = entries;
    for (const auto& [key, value] : entries) add(field, Document().add(1, key).add(2, value).wire_);
    return *this;
  }

  std::string as(Format format) const { return format == Format::Json ? dump(json_) : wire_; }

  // For the answers that HTTP gives without the object around them.
  std::string as_bare(Format format) const { return format == Format::Json ? dump(json_.front()) : wire_; }

 private:
  Document& add(uint32_t field, std::string_view bytes) {
    protozero::pbf_writer(wire_).add_bytes(field, bytes.data(), bytes.size());
    return *this;
  }

  Json json_ = Json::object();
  std::string wire_;
};

Document describe_version_policy(const VersionPolicy& policy) {
  if (const auto* latest = std::get_if<LatestVersions>(&policy)) {
    return Document().message("latest", 1, Document().number("num_versions", 1, latest->count));
  }
  if (std::holds_alternative<AllVersions>(policy)) return Document().message("all", 2, {});
  const std::set<int64_t>& versions = std::get<SpecificVersions>(policy).versions;
  return Document().message("specific", 3, Document().sizes("versions", 1, {versions.begin(), versions.end()}));
}

std::string_view platform_of(const ModelFacts& model) { return model.steps.empty() ? kPlatform : "ensemble"; }

void add_scheduling(const ModelFacts& model, Document& config) {
  const auto describe_step = [](const EnsembleStep& step) {
    return Document()
        .string("model_name", 1, step.model)
        .choice("model_version", 2, step.version, static_cast<uint64_t>(step.version))
        .string_map("input_map", 3, step.inputs)
        .string_map("output_map", 4, step.outputs);
  };
  if (!model.steps.empty()) {
    config.message("ensemble_scheduling", 15, Document().messages("step", 1, model.steps, describe_step));
  } else if (const std::optional<uint64_t> idle = model.sequence_idle_microseconds) {
    config.message("sequence_batching", 13, Document().number("max_sequence_idle_microseconds", 1, *idle));
  } else if (model.max_batch_size > 0) {
    config.message("dynamic_batching", 11,
                   Document()
                       .number("max_queue_delay_microseconds", 2, model.queueing.max_delay_microseconds)
                       .number("priority_levels", 4, model.queueing.levels)
                       .number("default_priority_level", 5, model.queueing.default_level));
  }
}

Document describe_region(const RegionFacts& region) {
  Document document;
  document.string("name", 1, region.name);
  if (region.is_cuda) return document.number("device_id", 2, region.gpu).number("byte_size", 3, region.bytes);
  return document.string("key", 2, region.key).number("offset", 3, region.offset).number("byte_size", 4, region.bytes);
}

Document describe_times(const Times& times) {
  return Document().number("count", 1, times.count).number("ns", 2, static_cast<uint64_t>(times.time.count()));
}

// A batch's copies are on its stream, and so part of its compute time.
Document& add_compute(Document& document, uint32_t first_field, const Times& computed) {
  return document.message("compute_input", first_field, describe_times({computed.count}))
      .message("compute_infer", first_field + 1, describe_times(computed))
      .message("compute_output", first_field + 2, describe_times({computed.count}));
}

Document describe_one_usage(const UsageFacts& usage) {
  Document times;
  times.message("success", 1, describe_times(usage.succeeded))
      .message("fail", 2, describe_times(usage.failed))
      .message("queue", 3, describe_times(usage.queued));
  add_compute(times, 4, usage.computed)
      .message("cache_hit", 7, describe_times({}))
      .message("cache_miss", 8, describe_times({}));

  uint64_t batches = 0;
  const auto describe_batches = [&](const std::pair<const size_t, Times>& entry) {
    const auto& [size, requests] = entry;
    const Times whole{(requests.count + size - 1) / size, requests.time / static_cast<int64_t>(size)};
    batches += whole.count;
    return add_compute(Document().number("batch_size", 1, size), 2, whole);
  };
  const auto latest = std::chrono::duration_cast<std::chrono::milliseconds>(usage.latest.time_since_epoch());
  Document document;
  document.string("name", 1, usage.name)
      .string("version", 2, usage.version)
      .number("last_inference", 3, static_cast<uint64_t>(latest.count()))
      .number("inference_count", 4, usage.rows)
      .message("inference_stats", 6, times)
      .messages("batch_stats", 7, usage.by_batch_size, describe_batches);
  return document.number("execution_count", 5, batches);
}

}  // namespace

std::string json_string(std::string_view text) { return dump(text); }

std::string describe_health(const char* quality, bool is_well, Format format) {
  return Document().choice(quality, 1, is_well, is_well ? 1 : 0).as(format);
}

std::string describe_server(std::string_view version, bool shares_memory, Format format) {
  std::vector<std::string> extensions{"binary_tensor_data", "classification", "model_configuration", "model_repository",
                                      "schedule_policy",    "sequence",       "statistics"};
  if (shares_memory) extensions.insert(extensions.end(), {"system_shared_memory", "cuda_shared_memory"});
  return Document()
      .string("name", 1, "laneway")
      .string("version", 2, version)
      .strings("extensions", 3, extensions)
      .as(format);
}

std::string describe_metadata(const ModelFacts& model, const std::vector<std::string>& versions, Format format) {
  const auto describe = [](const TensorFacts& tensor) {
    return Document()
        .string("name", 1, tensor.name)
        .string("datatype", 2, datatype_of(tensor.dtype)->name)
        .sizes("shape", 3, tensor.shape);
  };
  return Document()
      .string("name", 1, model.name)
      .strings("versions", 2, versions)
      .string("platform", 3, platform_of(model))
      .messages("inputs", 4, model.inputs, describe)
      .messages("outputs", 5, model.outputs, describe)
      .as(format);
}

std::string describe_config(const ModelFacts& model, Format format) {
  const auto describe = [&](const TensorFacts& tensor, uint32_t dims_field) {
    const Datatype& type = *datatype_of(tensor.dtype);
    Document document;
    if (tensor.extras.reshape) document.message("reshape", 5, Document().sizes("shape", 1, *tensor.extras.reshape));
    return document.string("name", 1, tensor.name)
        .choice("data_type", 2, type.config_name, type.config_number)
        .sizes("dims", dims_field, {tensor.shape.begin() + (model.max_batch_size > 0 ? 1 : 0), tensor.shape.end()});
  };
  const auto describe_input = [&](const TensorFacts& tensor) {
    return describe(tensor, 4)
        .choice("format", 3, tensor.extras.format_name, tensor.extras.format_number)
        .choice("optional", 8, tensor.is_optional, tensor.is_optional ? 1 : 0);
  };
  const auto describe_output = [&](const TensorFacts& tensor) {
    return describe(tensor, 3).string("label_filename", 4, tensor.extras.label_filename);
  };
  Document config;
  config.string("name", 1, model.name)
      .string("platform", 2, platform_of(model))
      .string("backend", 17, kBackend)
      .message("version_policy", 3, describe_version_policy(model.version_policy))
      .number("max_batch_size", 4, model.max_batch_size)
      .messages("input", 5, model.inputs, describe_input)
      .messages("output", 6, model.outputs, describe_output);
  for (const auto& [key, value] : model.parameters) {
    config.entry("parameters", 14, key, Document().string("string_value", 1, value));
  }
  add_scheduling(model, config);
  return Document().message("config", 1, config).as_bare(format);
}

std::string describe_usage(const std::vector<UsageFacts>& models, Format format) {
  return Document().messages("model_stats", 1, models, describe_one_usage).as(format);
}

std::string describe_regions(const std::vector<RegionFacts>& regions, Format format) {
  if (format == Format::Json) return Document().messages("regions", 1, regions, describe_region).as_bare(format);
  Document by_name;
  for (const RegionFacts& region : regions) by_name.entry("regions", 1, region.name, describe_region(region));
  return by_name.as(format);
}

std::string describe_index(const std::vector<IndexEntry>& entries, Format format) {
  const auto describe = [](const IndexEntry& entry) {
    return Document()
        .string("name", 1, entry.name)
        .string("version", 2, entry.version)
        .string("state", 3, entry.is_ready ? "READY" : "UNAVAILABLE")
        .string("reason", 4, entry.reason);
  };
  return Document().messages("models", 1, entries, describe).as_bare(format);
}

}  // namespace lw::server
