// Laneway's C++20 API, header-only over the C API in laneway.h.
//
//   using namespace laneway::literals;
//   laneway::Runtime gpu({.device = "cuda:0", .memory_budget = 2_GiB});
//   laneway::Model model = gpu.load("model.onnx");
//   laneway::Tensors outputs = model.run({{"images", images}});
//
// Runtime, Model and Tensor are shared handles: a copy is cheap and names the same thing. Every const member may be
// called from any thread, and objects may be destroyed in any order.
#ifndef LANEWAY_LANEWAY_HPP
#define LANEWAY_LANEWAY_HPP

#include <laneway/laneway.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace laneway {

inline std::string_view version() { return laneway_version(); }

inline namespace literals {
// NOLINTBEGIN(google-runtime-int): the language fixes these parameter types.
constexpr uint64_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr uint64_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr uint64_t operator""_GiB(unsigned long long count) { return count << 30U; }
constexpr uint64_t operator""_GiB(long double count) { return static_cast<uint64_t>(count * (1U << 30U)); }
// NOLINTEND(google-runtime-int)
}  // namespace literals

// Errors

class Error : public std::runtime_error {
 public:
  Error(laneway_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  laneway_status status() const noexcept { return status_; }

 private:
  laneway_status status_;
};

// One type for each laneway_status, where their meanings are given.
#define LANEWAY_ERRORS(X)                          \
  X(InvalidArgument, LANEWAY_INVALID_ARGUMENT)     \
  X(FileError, LANEWAY_FILE_ERROR)                 \
  X(InvalidModel, LANEWAY_INVALID_MODEL)           \
  X(Unsupported, LANEWAY_UNSUPPORTED)              \
  X(InvalidInput, LANEWAY_INVALID_INPUT)           \
  X(OutOfMemory, LANEWAY_OUT_OF_MEMORY)            \
  X(DeviceUnavailable, LANEWAY_DEVICE_UNAVAILABLE) \
  X(DeviceError, LANEWAY_DEVICE_ERROR)             \
  X(WrongContext, LANEWAY_WRONG_CONTEXT)           \
  X(Cancelled, LANEWAY_CANCELLED)                  \
  X(DeadlineExceeded, LANEWAY_DEADLINE_EXCEEDED)   \
  X(InternalError, LANEWAY_INTERNAL_ERROR)

// NOLINTBEGIN(bugprone-macro-parentheses): Name is a type.
#define LANEWAY_DEFINE_ERROR(Name, status)                                \
  struct Name : Error {                                                   \
    explicit Name(const std::string& message) : Error(status, message) {} \
  };
LANEWAY_ERRORS(LANEWAY_DEFINE_ERROR)
#undef LANEWAY_DEFINE_ERROR

namespace detail {

[[noreturn]] inline void throw_last_error(laneway_status status) {
  const std::string message = laneway_last_error();
#define LANEWAY_THROW_ERROR(Name, code) \
  if (status == code) throw Name(message);
  LANEWAY_ERRORS(LANEWAY_THROW_ERROR)
#undef LANEWAY_THROW_ERROR
  throw Error(status, message);
}
// NOLINTEND(bugprone-macro-parentheses)
#undef LANEWAY_ERRORS

inline void check(laneway_status status) {
  if (status != LANEWAY_OK) throw_last_error(status);
}

template <auto release>
struct Releaser {
  void operator()(auto* handle) const noexcept { release(handle); }
};

// Room for the handles that a call of the C API fills in. It releases those that nobody has taken.
template <typename Handle, auto release>
class Handles {
 public:
  explicit Handles(size_t count) : items_(count) {}
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    for (Handle* item : items_) release(item);
  }

  Handle** data() { return items_.data(); }
  Handle* take(size_t index) { return std::exchange(items_[index], nullptr); }

  template <typename Owner>
  std::vector<Owner> take_all() {
    std::vector<Owner> owners;
    owners.reserve(items_.size());  // so that nothing fails while a handle has no owner
    for (size_t i = 0; i < items_.size(); ++i) owners.emplace_back(take(i));
    return owners;
  }

 private:
  std::vector<Handle*> items_;
};

using TensorHandles = Handles<laneway_tensor, laneway_tensor_release>;

}  // namespace detail

// Tensors

enum class DType : uint8_t {
  Float32 = LANEWAY_FLOAT32,
  Float16 = LANEWAY_FLOAT16,
  BFloat16 = LANEWAY_BFLOAT16,
  Float64 = LANEWAY_FLOAT64,
  Bool = LANEWAY_BOOL,
  Int8 = LANEWAY_INT8,
  Int16 = LANEWAY_INT16,
  Int32 = LANEWAY_INT32,
  Int64 = LANEWAY_INT64,
  UInt8 = LANEWAY_UINT8,
  UInt16 = LANEWAY_UINT16,
  UInt32 = LANEWAY_UINT32,
  UInt64 = LANEWAY_UINT64,

  // Only ONNX Runtime computes with these. laneway.h says how they are laid out.
  String = LANEWAY_STRING,
  Float8E4M3FN = LANEWAY_FLOAT8_E4M3FN,
  Float8E4M3FNUZ = LANEWAY_FLOAT8_E4M3FNUZ,
  Float8E5M2 = LANEWAY_FLOAT8_E5M2,
  Float8E5M2FNUZ = LANEWAY_FLOAT8_E5M2FNUZ,
  Float8E8M0FNU = LANEWAY_FLOAT8_E8M0FNU,
  Int4 = LANEWAY_INT4,
  UInt4 = LANEWAY_UINT4,
  Int2 = LANEWAY_INT2,
  UInt2 = LANEWAY_UINT2,
  Sequence = LANEWAY_SEQUENCE,
  Map = LANEWAY_MAP,
  Optional = LANEWAY_OPTIONAL,
};

// On a runtime without a GPU, all three are ordinary host memory.
enum class Memory : uint8_t {
  Host = LANEWAY_MEMORY_HOST,
  Pinned = LANEWAY_MEMORY_PINNED,
  Device = LANEWAY_MEMORY_DEVICE,
};

using Shape = std::vector<int64_t>;

// NumPy's name: "float32".
inline std::string_view name_of(DType dtype) { return laneway_dtype_name(static_cast<laneway_dtype>(dtype)); }

template <typename T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  static_assert(std::is_arithmetic_v<Plain> && sizeof(Plain) <= 8, "for Float16 and BFloat16, name the DType");
  constexpr bool is_signed = std::is_signed_v<Plain>;
  if (std::is_same_v<Plain, bool>) return DType::Bool;
  if (std::is_floating_point_v<Plain>) return sizeof(Plain) == 4 ? DType::Float32 : DType::Float64;
  if (sizeof(Plain) == 1) return is_signed ? DType::Int8 : DType::UInt8;
  if (sizeof(Plain) == 2) return is_signed ? DType::Int16 : DType::UInt16;
  if (sizeof(Plain) == 4) return is_signed ? DType::Int32 : DType::UInt32;
  return is_signed ? DType::Int64 : DType::UInt64;
}

// Dense and row-major, in host, pinned or device memory. Copies share the data.
class Tensor {
 public:
  // Takes over a handle of the C API.
  explicit Tensor(laneway_tensor* handle) : handle_(handle, laneway_tensor_release) {}

  // Uninitialised host memory. Runtime::allocate gives pinned and device memory.
  static Tensor allocate(DType dtype, const Shape& shape) {
    laneway_tensor* handle = nullptr;
    detail::check(laneway_tensor_create(nullptr, LANEWAY_MEMORY_HOST, static_cast<laneway_dtype>(dtype), shape.data(),
                                        shape.size(), &handle));
    return Tensor(handle);
  }

  // Borrows host, pinned or device memory, which must outlive every request that uses it. Laneway writes to it only
  // where the tensor is given as an output.
  static Tensor wrap(const void* data, DType dtype, const Shape& shape) {
    laneway_tensor* handle = nullptr;
    detail::check(laneway_tensor_wrap(const_cast<void*>(data), static_cast<laneway_dtype>(dtype), shape.data(),
                                      shape.size(), &handle));
    return Tensor(handle);
  }

  template <typename T>
  static Tensor wrap(const T* data, const Shape& shape) {
    return wrap(data, dtype_of<T>(), shape);
  }

  // Copies the strings.
  static Tensor of_strings(const std::vector<std::string>& strings, const Shape& shape) {
    double count = 1;  // a wrong shape must not overflow
    for (const int64_t size : shape) count *= static_cast<double>(size);
    if (count != static_cast<double>(strings.size())) {
      throw InvalidArgument(std::to_string(strings.size()) + " strings do not fill the shape");
    }
    std::vector<laneway_string> views;
    views.reserve(strings.size());
    for (const std::string& string : strings) views.push_back({string.data(), string.size()});
    laneway_tensor* handle = nullptr;
    detail::check(laneway_tensor_create_strings(views.data(), shape.data(), shape.size(), &handle));
    return Tensor(handle);
  }

  // These share the memory of what they hold. Keys and values are vectors of one length.
  static Tensor of_sequence(const std::vector<Tensor>& items) { return container(LANEWAY_SEQUENCE, items); }
  static Tensor of_map(const Tensor& keys, const Tensor& values) { return container(LANEWAY_MAP, {keys, values}); }

  // An optional without a value. One with a value is that value.
  static Tensor absent() { return container(LANEWAY_OPTIONAL, {}); }

  DType dtype() const { return static_cast<DType>(laneway_tensor_dtype(handle())); }
  size_t bytes() const { return laneway_tensor_bytes(handle()); }
  void* data() const {
    void* const address = laneway_tensor_data(handle());
    if (address == nullptr && laneway_tensor_bytes(handle()) > 0) detail::check(LANEWAY_OUT_OF_MEMORY);
    return address;
  }

  Shape shape() const {
    const std::span sizes(laneway_tensor_shape(handle()), laneway_tensor_rank(handle()));
    return {sizes.begin(), sizes.end()};
  }

  // The elements, valid while a copy of this tensor lives. Throws InvalidArgument unless T is their type.
  template <typename T>
  std::span<T> values() const {
    if (dtype() != dtype_of<T>()) {
      throw InvalidArgument("the tensor holds " + std::string(name_of(dtype())) + ", not " +
                            std::string(name_of(dtype_of<T>())));
    }
    return {static_cast<T*>(data()), bytes() / sizeof(T)};
  }

  // Copies of the elements. Throws InvalidArgument unless they are strings.
  std::vector<std::string> strings() const {
    if (dtype() != DType::String) {
      throw InvalidArgument("the tensor holds " + std::string(name_of(dtype())) + ", not string");
    }
    const std::span views(static_cast<const laneway_string*>(data()), bytes() / sizeof(laneway_string));
    std::vector<std::string> copies;
    copies.reserve(views.size());
    for (const laneway_string& view : views) copies.emplace_back(view.data, view.size);
    return copies;
  }

  // Those of a sequence, or a map's keys and its values. Throws InvalidArgument unless it is a container.
  std::vector<Tensor> items() const {
    if (dtype() != DType::Sequence && dtype() != DType::Map && dtype() != DType::Optional) {
      throw InvalidArgument("the tensor holds " + std::string(name_of(dtype())) + ", not other tensors");
    }
    const auto count = static_cast<size_t>(shape().at(0));
    detail::TensorHandles found(count);
    for (size_t i = 0; i < count; ++i) detail::check(laneway_tensor_item(handle(), i, found.data() + i));
    return found.take_all<Tensor>();
  }

  const laneway_tensor* handle() const { return handle_.get(); }

 private:
  static Tensor container(laneway_dtype kind, const std::vector<Tensor>& items) {
    std::vector<const laneway_tensor*> handles;
    handles.reserve(items.size());
    for (const Tensor& item : items) handles.push_back(item.handle());
    laneway_tensor* handle = nullptr;
    detail::check(laneway_tensor_create_container(kind, handles.data(), handles.size(), &handle));
    return Tensor(handle);
  }

  std::shared_ptr<laneway_tensor> handle_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

struct NamedShape {
  std::string name;
  Shape shape;
};

// The inputs or outputs of a request. A model gives its outputs in the order of its file, which may list a name twice.
class Tensors {
 public:
  Tensors() = default;
  Tensors(std::initializer_list<NamedTensor> items) : items_(items) {}

  void add(std::string name, Tensor tensor) { items_.push_back({std::move(name), std::move(tensor)}); }

  // Both throw InvalidArgument where there is no such tensor.
  const Tensor& operator[](size_t position) const {
    if (position >= size()) {
      throw InvalidArgument("there is no tensor at position " + std::to_string(position) + " of " + listing());
    }
    return items_[position].tensor;
  }

  const Tensor& operator[](std::string_view name) const {
    for (const NamedTensor& item : items_) {
      if (item.name == name) return item.tensor;
    }
    throw InvalidArgument("there is no tensor \"" + std::string(name) + "\" among " + listing());
  }

  std::vector<NamedShape> shapes() const {
    std::vector<NamedShape> named;
    named.reserve(items_.size());
    for (const NamedTensor& item : items_) named.push_back({item.name, item.tensor.shape()});
    return named;
  }

  size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::string listing() const {
    std::string names;
    for (const NamedTensor& item : items_) names.append(names.empty() ? "" : ", ").append(item.name);
    return "[" + names + "]";
  }

  std::vector<NamedTensor> items_;
};

// Models

// An input or output as the model's file declares it, with what loading has inferred.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  std::optional<Shape> shape;          // empty where the file does not say; -1 for a free dimension
  std::vector<std::string> dim_names;  // one for each dimension; empty where it has none

  // For a container: what a sequence or an optional holds, or a map's values.
  std::shared_ptr<const TensorInfo> element = nullptr;
  DType key_dtype = DType::Int64;  // of a map
};

struct RequestOptions {
  // A request that has not started after this long throws DeadlineExceeded.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;

  // Where the outputs that are not given are allocated. On a stream, Host drops them.
  Memory output_memory = Memory::Host;

  // An output that is given in another shape than its result is allocated too, not refused.
  bool reallocate_outputs = false;

  // Asked on the caller's thread while the call waits, and between a model's stages and rounds. True throws Cancelled.
  // It must not throw.
  std::function<bool()> should_cancel = nullptr;
};

namespace detail {

inline TensorInfo describe(const laneway_tensor_info& info) {  // NOLINT(misc-no-recursion)
  if (info.element != nullptr) {
    return {info.name,
            static_cast<DType>(info.dtype),
            std::nullopt,
            {},
            std::make_shared<const TensorInfo>(describe(*info.element)),
            static_cast<DType>(info.key_dtype)};
  }
  if (info.rank < 0) return {info.name, static_cast<DType>(info.dtype), std::nullopt, {}};
  return {info.name, static_cast<DType>(info.dtype), Shape(info.shape, info.shape + info.rank),
          std::vector<std::string>(info.dim_names, info.dim_names + info.rank)};
}

// Apart from the model's handle, so that a future which has ended holds no weights.
struct Signature {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;

  // Calls `produce`, which fills in a handle for each output that is not dropped, and names the results.
  template <typename Produce>
  Tensors collect(const Produce& produce) const {
    TensorHandles handles(outputs.size());
    check(produce(handles.data()));
    Tensors results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      Tensor result(handles.take(i));
      if (result.handle() != nullptr) results.add(outputs[i].name, std::move(result));
    }
    return results;
  }
};

// A laneway_request that borrows from the tensors and options it was made of.
class Request {
 public:
  Request(const Tensors& inputs, const Tensors& outputs, const RequestOptions& options) {
    tensors_.reserve(inputs.size() + outputs.size());
    for (const NamedTensor& input : inputs) tensors_.push_back({input.name.c_str(), input.tensor.handle()});
    for (const NamedTensor& output : outputs) tensors_.push_back({output.name.c_str(), output.tensor.handle()});
    view_.struct_size = sizeof(view_);
    view_.inputs = tensors_.data();
    view_.input_count = inputs.size();
    view_.outputs = tensors_.data() + inputs.size();
    view_.output_count = outputs.size();
    if (options.timeout) view_.timeout_seconds = options.timeout->count() == 0 ? -1 : options.timeout->count();
    view_.output_memory = static_cast<laneway_memory>(options.output_memory);
    view_.reallocate_outputs = options.reallocate_outputs ? 1 : 0;
    if (!options.should_cancel) return;
    view_.cancel_context = const_cast<RequestOptions*>(&options);
    view_.should_cancel = [](void* given) noexcept {
      return static_cast<RequestOptions*>(given)->should_cancel() ? 1 : 0;
    };
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  const laneway_request* get() const { return &view_; }

 private:
  std::vector<laneway_named_tensor> tensors_;
  laneway_request view_{};
};

// Options as the C API takes them.
class Options {
 public:
  void add(std::string name, std::string value) { texts_.emplace_back(std::move(name), std::move(value)); }

  // 0 leaves the default.
  template <typename Number>
  void add_number(std::string name, Number value) {
    if (value != 0) add(std::move(name), std::to_string(value));
  }

  std::vector<laneway_option> views() const {
    std::vector<laneway_option> options;
    options.reserve(texts_.size());
    for (const auto& [name, value] : texts_) options.push_back({name.c_str(), value.c_str()});
    return options;
  }

 private:
  std::vector<std::pair<std::string, std::string>> texts_;
};

inline std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

}  // namespace detail

// A submitted request. Destroying it cancels the request if it can, and waits for its end.
class [[nodiscard]] Future {
 public:
  // Waits, and gives the outputs or throws the request's error. May be called more than once.
  Tensors get() const {
    if (!handle_) throw InvalidArgument("the future was moved from");
    return signature_->collect([&](laneway_tensor** results) { return laneway_future_get(handle_.get(), results); });
  }

  // Whether the request has ended, after waiting up to `time` for it.
  bool wait_for(std::chrono::duration<double> time) const {
    return laneway_future_wait_for(handle_.get(), time.count()) != 0;
  }

  // Withdraws a request that has not started, or stops one before its next stage, and says whether it did. get() then
  // throws Cancelled.
  bool cancel() const { return laneway_future_cancel(handle_.get()) != 0; }

 private:
  friend class Model;
  Future(laneway_future* handle, std::shared_ptr<const detail::Signature> signature)
      : handle_(handle), signature_(std::move(signature)) {}

  std::unique_ptr<laneway_future, detail::Releaser<laneway_future_release>> handle_;
  std::shared_ptr<const detail::Signature> signature_;
};

// A request on a caller's stream. Destroying it neither waits nor cancels.
class Ticket {
 public:
  // Those that were given or allocated, which the stream has yet to write. Keep them until it has.
  Tensors outputs() const {
    if (!handle_) throw InvalidArgument("the ticket was moved from");
    return signature_->collect(
        [&](laneway_tensor** results) { return laneway_ticket_outputs(handle_.get(), results); });
  }

  bool ready() const { return laneway_ticket_ready(handle_.get()) != 0; }

  // Waits for the request and throws its error, such as an index out of range. The ticket of a captured request never
  // waits: it reports on the latest launch of the graph, which the caller has waited for.
  void wait() const { detail::check(laneway_ticket_wait(handle_.get())); }

 private:
  friend class Model;
  Ticket(laneway_ticket* handle, std::shared_ptr<const detail::Signature> signature)
      : handle_(handle), signature_(std::move(signature)) {}

  std::unique_ptr<laneway_ticket, detail::Releaser<laneway_ticket_release>> handle_;
  std::shared_ptr<const detail::Signature> signature_;
};

// An output, and the input that it feeds in the next run.
struct StatePair {
  std::string input;
  std::string output;
  std::optional<int32_t> axis = std::nullopt;  // along which each run appends its tokens; without one, it is replaced
};

// One caller's state of a model, which stays on the device. Different sessions share batches.
class Session {
 public:
  // As Model::run, without the state and what follows from it. A run that fails leaves the state as it was.
  Tensors run(const Tensors& inputs, const Tensors& outputs = {}, const RequestOptions& options = {}) {
    if (!handle_) throw InvalidArgument("the session was moved from");
    const detail::Request request(inputs, outputs, options);
    return signature_->collect(
        [&](laneway_tensor** results) { return laneway_session_run(handle_.get(), request.get(), results); });
  }

  // The tokens that it has taken.
  int64_t length() const {
    int64_t tokens = 0;
    detail::check(laneway_session_length(handle_.get(), &tokens));
    return tokens;
  }

  // Forgets all but the first `length` tokens.
  void rewind(int64_t length) { detail::check(laneway_session_rewind(handle_.get(), length)); }
  void reset() { detail::check(laneway_session_reset(handle_.get())); }

  // A session that goes on from the same state, and shares its memory.
  Session fork() const {
    laneway_session* other = nullptr;
    detail::check(laneway_session_fork(handle_.get(), &other));
    return {other, signature_};
  }

 private:
  friend class Model;
  Session(laneway_session* handle, std::shared_ptr<const detail::Signature> signature)
      : handle_(handle), signature_(std::move(signature)) {}

  std::unique_ptr<laneway_session, detail::Releaser<laneway_session_release>> handle_;
  std::shared_ptr<const detail::Signature> signature_;
};

class Model {
 public:
  const std::vector<TensorInfo>& inputs() const { return signature().inputs; }
  const std::vector<TensorInfo>& outputs() const { return signature().outputs; }

  // Runs and waits. Gives every output: those in `outputs` are written in place, and the rest are allocated.
  // Device inputs must be complete.
  Tensors run(const Tensors& inputs, const Tensors& outputs = {}, const RequestOptions& options = {}) const {
    const detail::Request request(inputs, outputs, options);
    return signature().collect(
        [&](laneway_tensor** results) { return laneway_model_run(handle(), request.get(), results); });
  }

  // As run, but waits only while the queue is full. The tensors must not change until the future is ready.
  Future submit(const Tensors& inputs, const Tensors& outputs = {}, const RequestOptions& options = {}) const {
    laneway_future* future = nullptr;
    detail::check(laneway_model_submit(handle(), detail::Request(inputs, outputs, options).get(), &future));
    return {future, signature_};
  }

  // Orders the request on `stream`, a cudaStream_t that may be under capture. laneway_model_enqueue says when it waits
  // for the GPU. Without a GPU, it runs at once.
  Ticket enqueue(void* stream, const Tensors& inputs, const Tensors& outputs,
                 const RequestOptions& options = {}) const {
    laneway_ticket* ticket = nullptr;
    detail::check(laneway_model_enqueue(handle(), stream, detail::Request(inputs, outputs, options).get(), &ticket));
    return {ticket, signature_};
  }

  // Tunes and builds graphs now, for inputs of these shapes and for the batches that up to `callers` such requests
  // form, rather than once they have recurred. With 0 callers, it does so for every batch up to max_batch.
  void warm(const std::vector<NamedShape>& inputs, size_t callers = 0) const {
    std::vector<laneway_named_shape> shapes;
    shapes.reserve(inputs.size());
    for (const auto& [name, shape] : inputs) shapes.push_back({name.c_str(), shape.data(), shape.size()});
    detail::check(laneway_model_warm(handle(), shapes.data(), shapes.size(), callers));
  }

  // With no pairs, they are found by their names.
  Session session(const std::vector<StatePair>& state = {}) const {
    std::vector<laneway_state_pair> pairs;
    pairs.reserve(state.size());
    for (const auto& [input, output, axis] : state)
      pairs.push_back({input.c_str(), output.c_str(), axis.value_or(LANEWAY_REPLACED)});
    laneway_session* opened = nullptr;
    detail::check(laneway_session_create(handle(), pairs.data(), pairs.size(), &opened));
    return {opened, signature_};
  }

  // Uninitialised outputs of the shapes that these inputs give.
  Tensors allocate_outputs(const Tensors& inputs, Memory memory = Memory::Host) const {
    const RequestOptions options;
    const detail::Request request(inputs, {}, options);
    return signature().collect([&](laneway_tensor** results) {
      return laneway_model_allocate_outputs(handle(), request.get(), static_cast<laneway_memory>(memory), results);
    });
  }

  const laneway_model* handle() const {
    if (!handle_) throw InvalidArgument("the model was moved from");
    return handle_.get();
  }

 private:
  friend class Pipeline;
  friend class Runtime;

  explicit Model(laneway_model* handle) : handle_(handle, laneway_model_release) {
    detail::Signature read;
    for (size_t i = 0; i < laneway_model_input_count(handle); ++i) {
      read.inputs.push_back(detail::describe(*laneway_model_input(handle, i)));
    }
    for (size_t i = 0; i < laneway_model_output_count(handle); ++i) {
      read.outputs.push_back(detail::describe(*laneway_model_output(handle, i)));
    }
    signature_ = std::make_shared<const detail::Signature>(std::move(read));
  }

  const detail::Signature& signature() const {
    handle();  // throws for a model that was moved from
    return *signature_;
  }

  std::shared_ptr<laneway_model> handle_;
  std::shared_ptr<const detail::Signature> signature_;
};

// Runtimes

// laneway.h describes each. A number that is 0 leaves the default.
struct RuntimeOptions {
  std::string device = "auto";  // auto, cuda, cuda:N, cuda:0,1, cuda:all, cpu, ort:PROVIDER or reference
  uint64_t memory_budget = 0;
  std::optional<uint64_t> pinned_budget = std::nullopt;
  int max_lanes = 0;
  int max_queue = 0;
  std::string graphs = "on";               // on, load or off
  std::filesystem::path ort_library = {};  // NOLINT(readability-redundant-member-init): or leaving it out warns
  std::map<std::string, std::string> provider_options = {};  // NOLINT(readability-redundant-member-init)
  std::filesystem::path trace = {};  // NOLINT(readability-redundant-member-init): where to write a timeline
  bool shared = false;
  std::optional<uint64_t> memory_share = std::nullopt;
};

struct ModelOptions {
  std::string precision = "default";  // default (the model's types, TF32 allowed), fp32, fp16 or bf16
  std::string priority = "normal";    // low, normal or high
  int max_batch = 0;                  // 1 turns batching off
  bool deterministic = false;
  bool fallback = true;        // false, or LANEWAY_FALLBACK=off, makes an operator that the engine lacks an error
  bool late_fallback = false;  // without `fallback`: a node that is refused only when a request reaches it falls back
  std::optional<uint64_t> seed = std::nullopt;      // of the random nodes; by default the system draws one
  std::filesystem::path external_data_folder = {};  // NOLINT(readability-redundant-member-init): for a model in memory
  bool on_demand = false;  // its weights leave the device while it is idle and the room is needed
  std::optional<std::chrono::duration<double>> idle_timeout = std::nullopt;  // or it has been idle this long
};

namespace detail {

inline Options options_of(const ModelOptions& options) {
  Options given;
  given.add("precision", options.precision);
  given.add("priority", options.priority);
  given.add_number("max_batch", options.max_batch);
  given.add("deterministic", options.deterministic ? "true" : "false");
  if (!options.fallback) given.add("fallback", options.late_fallback ? "late" : "off");
  if (options.seed) given.add("seed", std::to_string(*options.seed));
  if (!options.external_data_folder.empty()) given.add("external_data_folder", utf8_of(options.external_data_folder));
  if (options.on_demand) given.add("on_demand", "true");
  if (options.idle_timeout) {
    const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(*options.idle_timeout);
    given.add("idle_timeout", std::to_string(microseconds.count()) + "e-6");
  }
  return given;
}

}  // namespace detail

using Stats = laneway_stats;

// A device, with the lanes and the memory budget that all the models loaded on it share.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) {
    detail::Options given;
    given.add("device", options.device);
    given.add_number("memory_budget", options.memory_budget);
    if (options.pinned_budget) given.add("pinned_budget", std::to_string(*options.pinned_budget));
    given.add_number("max_lanes", options.max_lanes);
    given.add_number("max_queue", options.max_queue);
    given.add("graphs", options.graphs);
    if (!options.ort_library.empty()) given.add("ort_library", detail::utf8_of(options.ort_library));
    if (!options.trace.empty()) given.add("trace", detail::utf8_of(options.trace));
    if (options.shared) given.add("shared", "true");
    if (options.memory_share) given.add("memory_share", std::to_string(*options.memory_share));
    for (const auto& [key, value] : options.provider_options) given.add("provider." + key, value);
    const std::vector<laneway_option> views = given.views();
    laneway_runtime* handle = nullptr;
    detail::check(laneway_runtime_create(views.data(), views.size(), &handle));
    handle_.reset(handle, laneway_runtime_release);
  }

  // The device in use, such as "cuda:0"; never "auto".
  std::string device() const { return laneway_runtime_device(handle()); }

  // A model that is loaded already, at the same precision, shares its weights.
  Model load(const std::filesystem::path& path, const ModelOptions& options = {}) const {
    return load_with(options, [&](const std::vector<laneway_option>& given, laneway_model** model) {
      return laneway_model_load(handle(), detail::utf8_of(path).c_str(), given.data(), given.size(), model);
    });
  }

  // The bytes are not needed afterwards. External data needs the option external_data_folder.
  Model load(std::span<const std::byte> bytes, const ModelOptions& options = {}) const {
    return load_with(options, [&](const std::vector<laneway_option>& given, laneway_model** model) {
      return laneway_model_load_bytes(handle(), bytes.data(), bytes.size(), given.data(), given.size(), model);
    });
  }

  Stats stats() const {
    Stats stats{};
    stats.struct_size = sizeof(stats);
    detail::check(laneway_runtime_stats(handle(), &stats));
    return stats;
  }

  // Gives back the device and pinned memory that no request is using.
  void trim() const { detail::check(laneway_runtime_trim(handle())); }

  // As cudaDeviceSynchronize, but safe while other threads call Laneway.
  void synchronize() const { detail::check(laneway_runtime_synchronize(handle())); }

  // 0 lifts the budget. Throws OutOfMemory if what is loaded and held would not fit.
  void set_memory_budget(uint64_t bytes) const { detail::check(laneway_runtime_set_memory_budget(handle(), bytes)); }

  // An uninitialised tensor. Pinned and device memory come from pools: keep the tensor until the GPU is done with it.
  Tensor allocate(Memory memory, DType dtype, const Shape& shape) const {
    laneway_tensor* tensor = nullptr;
    detail::check(laneway_tensor_create(handle(), static_cast<laneway_memory>(memory),
                                        static_cast<laneway_dtype>(dtype), shape.data(), shape.size(), &tensor));
    return Tensor(tensor);
  }

  const laneway_runtime* handle() const { return handle_.get(); }

 private:
  template <typename Load>
  static Model load_with(const ModelOptions& options, const Load& load) {
    const detail::Options given = detail::options_of(options);
    laneway_model* model = nullptr;
    detail::check(load(given.views(), &model));
    return Model(model);
  }

  std::shared_ptr<laneway_runtime> handle_;
};

}  // namespace laneway

#endif
