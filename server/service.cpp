#include "server/service.h"

#include "base/decimal.h"
#include "server/protocol/text_responses.h"
#include "server/text_file.h"

namespace lw::server {
namespace {

// The runtime joins smaller tensors into one copy, and stages larger ones from several threads.
constexpr size_t kLeastPinnedBytes = size_t{64} << 10U;
constexpr size_t kMostPinnedBytes = size_t{32} << 20U;
constexpr size_t kInletAlignment = 64;

Status status_for(laneway_status status) {
  switch (status) {
    case LANEWAY_INVALID_ARGUMENT:
    case LANEWAY_INVALID_INPUT:
    case LANEWAY_UNSUPPORTED: return Status::Invalid;
    case LANEWAY_OUT_OF_MEMORY: return Status::OutOfMemory;
    case LANEWAY_CANCELLED: return Status::Cancelled;
    case LANEWAY_DEADLINE_EXCEEDED: return Status::DeadlineExceeded;
    default: return Status::Internal;
  }
}

std::string read_token(const std::string& path) {
  if (path.empty()) return "";
  std::string token(trim_spaces(read_text_file(path)));
  if (token.empty() || std::ranges::any_of(token, [](unsigned char letter) { return letter <= ' ' || letter > '~'; })) {
    fail(ErrorKind::InvalidArgument, "{} must hold one word of printable ASCII, the token", quote(path));
  }
  return token;
}

// Its time says nothing of where they differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

// The server refuses a request rather than let submit block a thread that serves sockets.
laneway::RuntimeOptions without_queue_limit(laneway::RuntimeOptions options) {
  options.max_queue = 1 << 20;
  return options;
}

}  // namespace

bool Share::try_add(size_t amount, size_t limit) {
  size_t used = counter_;
  do {
    if (amount > limit || used > limit - amount) return false;
  } while (!counter_.compare_exchange_weak(used, used + amount));
  amount_ += amount;
  return true;
}

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const laneway::Error& error) {
    return {status_for(error.status()), error.what()};
  } catch (const std::bad_alloc&) {
    return {Status::OutOfMemory, "the server is out of host memory"};
  } catch (const std::exception& error) {
    return {Status::Internal, error.what()};
  }
}

Service::Service(const Options& options)
    : options_(options),
      token_(read_token(options.token_file)),
      runtime_(without_queue_limit(options.runtime)),
      text_workers_(options.limits.client_time),
      regions_(runtime_.device()),
      repository_(runtime_, options, text_workers_) {}

Regions& Service::regions() {
  if (!options_.allows_shared_memory)
    refuse(Status::Forbidden, "shared memory is off; the server's --allow-shared-memory turns it on");
  return regions_;
}

bool Service::takes_long(const Call& call) const {
  const bool needs_model = call.verb == Verb::ModelMetadata || call.verb == Verb::ModelConfig ||
                           call.verb == Verb::ModelStatistics ||
                           (call.verb == Verb::ModelReady && !call.version.empty());
  return call.verb == Verb::Index || changes_server(call.verb) ||
         (needs_model && repository_.awaits_loading(call.model));
}

void Service::authorise(Verb verb, std::string_view authorization) const {
  if (!token_.empty() && verb != Verb::Live && verb != Verb::Ready) {
    constexpr std::string_view kScheme = "bearer ";
    const auto is_same_letter = [](unsigned char given, char lower) { return std::tolower(given) == lower; };
    if (!std::ranges::equal(authorization.substr(0, kScheme.size()), kScheme, is_same_letter)) {
      refuse(Status::Unauthenticated, "this server needs the header \"Authorization: Bearer TOKEN\"");
    }
    if (!is_same_secret(authorization.substr(kScheme.size()), token_)) {
      refuse(Status::Unauthenticated, "the bearer token is wrong");
    }
  }
  if ((verb == Verb::Load || verb == Verb::Unload) && !options_.allows_loading) {
    refuse(Status::Forbidden, "loading and unloading are off; the server's --allow-loading turns them on");
  }
}

bool Service::is_ready(const Call& call) const {
  if (call.verb == Verb::Live) return health != Health::Broken;
  if (call.verb == Verb::Ready) return health == Health::Serving;
  try {
    if (call.version.empty() && repository_.awaits_loading(call.model)) return health != Health::Broken;
    return repository_.find(call.model, call.version) && health != Health::Broken;
  } catch (const Failure&) {
    return false;
  }
}

std::string Service::text_models_of(const Call& call) const {
  const std::vector<std::string> names = repository_.text_models();
  if (call.model.empty()) return encode_text_models(names);
  if (std::ranges::count(names, call.model) == 0) refuse(Status::NotFound, "no model {} takes text", quote(call.model));
  return encode_text_model(call.model);
}

std::string Service::metadata_of(const Call& call, Format format) const {
  const ServedModels found = repository_.find_all(call.model, call.version);
  std::vector<std::string> versions;
  versions.reserve(found.size());
  for (const auto& served : found) versions.push_back(served->facts.version);
  return describe_metadata(found.back()->facts, versions, format);
}

std::vector<UsageFacts> Service::usage_of(const Call& call) const {
  std::vector<UsageFacts> all;
  for (const auto& served :
       call.model.empty() ? repository_.served() : repository_.find_all(call.model, call.version)) {
    // Where each version replaces the last, its figures go on from the last one's.
    const bool is_successor = served->facts.version_policy == VersionPolicy{};
    UsageFacts& facts = all.emplace_back((is_successor ? served->usage : served->version_usage)->figures().facts);
    facts.name = served->facts.name;
    facts.version = served->facts.version;
  }
  return all;
}

Service::Answer Service::answer(const Call& call, Format format) {
  const auto ok = [](std::string body) { return Answer{Status::Ok, std::move(body)}; };
  if (takes_long(call) && !changes_server(call.verb)) repository_.load_on_demand(call.model);
  switch (call.verb) {
    case Verb::Live:
    case Verb::Ready:
    case Verb::ModelReady: {
      const bool is_well = is_ready(call);
      const Status unwell = call.verb == Verb::ModelReady ? Status::NotFound : Status::Unavailable;
      return {is_well ? Status::Ok : unwell,
              describe_health(call.verb == Verb::Live ? "live" : "ready", is_well, format)};
    }
    case Verb::ServerMetadata: return ok(describe_server(laneway::version(), options_.allows_shared_memory, format));
    case Verb::ModelMetadata: return ok(metadata_of(call, format));
    case Verb::ModelConfig: return ok(describe_config(repository_.find(call.model, call.version)->facts, format));
    case Verb::ModelStatistics: return ok(describe_usage(usage_of(call), format));
    case Verb::Index: return ok(describe_index(repository_.index(call.only_ready), format));
    case Verb::Metrics: return ok(describe_metrics(*this));
    case Verb::Load: repository_.load(call.model); break;
    case Verb::Unload: repository_.unload(call.model); break;
    case Verb::RegionStatus: return ok(describe_regions(regions().list(call.region), format));
    case Verb::RegisterRegion: regions().add(call.region); break;
    case Verb::UnregisterRegion: regions().remove(call.region); break;
    case Verb::ListTextModels: return ok(text_models_of(call));
    default: ensure(false, "a call that runs a model has a way of its own");
  }
  return ok(format == Format::Json ? "{}" : "");
}

void Service::charge(Share& share, uint64_t bytes, uint64_t bytes_so_far) const {
  if (bytes > limits().request_bytes - bytes_so_far) {
    refuse(Status::TooLarge, "the request passes the limit of {}; the server's --max-request-size raises it",
           format_bytes(limits().request_bytes));
  }
  if (bytes > 0 && !share.try_add(bytes, limits().buffered_bytes)) {
    refuse(Status::Overloaded, "the server is overloaded: requests and responses fill its {}; try again later",
           format_bytes(limits().buffered_bytes));
  }
}

Inlet Service::allocate(uint64_t bytes, size_t aligned_at, bool holds_tensors, uint64_t bytes_so_far) {
  struct Memory {
    explicit Memory(std::atomic<size_t>& counter) : share(counter) {}
    Share share;
    std::optional<laneway::Tensor> tensor;
  };
  if (bytes == 0) return {};
  const auto memory = std::make_shared<Memory>(buffered_bytes);
  charge(memory->share, bytes, bytes_so_far);
  const Shape padded{static_cast<int64_t>(bytes + kInletAlignment)};
  if (holds_tensors && bytes >= kLeastPinnedBytes && bytes <= kMostPinnedBytes) {
    try {
      memory->tensor = runtime_.allocate(laneway::Memory::Pinned, laneway::DType::UInt8, padded);
    } catch (const laneway::Error&) {  // NOLINT(bugprone-empty-catch): ordinary memory serves too
    }
  }
  if (!memory->tensor) memory->tensor = laneway::Tensor::allocate(laneway::DType::UInt8, padded);
  char* data = static_cast<char*>(memory->tensor->data());
  data += (0 - (reinterpret_cast<uintptr_t>(data) + aligned_at)) % kInletAlignment;
  return {data, {{data, bytes}, memory}};
}

}  // namespace lw::server
