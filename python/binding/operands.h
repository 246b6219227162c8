// A request's tensors, as the caller gives them and as the caller gets them back.
#pragma once

#include "buffer.h"

namespace lw::python {

struct Model {
  ModelHandle handle;
  std::string device;
  std::vector<int> gpus;  // of the engine's
  bool needs_gpu = true;
  nb::tuple output_names;
  bool has_flat_outputs = true;
  bool prefers_host = false;  // for the outputs of a call that waits, also where an input is on the GPU

  // From a name and a value that is neither a plain array nor a tensor, to such an array or a Buffer.
  nb::object convert_input;
};

// Keeps the tensors alive apart from the dicts that named them. Made on the caller's thread, since each library's
// current stream is the thread's.
class Operands {
 public:
  Operands(const Model& model, nb::handle inputs, nb::handle outputs, nb::handle output_memory,
           std::optional<uintptr_t> stream = std::nullopt);
  Operands(const Operands&) = delete;
  Operands(Operands&&) noexcept = default;

  laneway_request request(std::optional<double> timeout, Interruption& interruption) const;

  // That which holds the tensors, or else the model's first.
  int gpu() const { return gpu_; }
  bool names_outputs() const { return named_.size() > input_count_; }
  bool allocates_on_host() const;

  // The caller's own object for an output that it gave, and a new one for any other. Adds to `new_bytes`.
  nb::dict name(std::vector<TensorHandle> results, const std::shared_ptr<Enqueued>& writer = nullptr,
                size_t* new_bytes = nullptr) const;

  Prerequisites after;
  bool reallocates_outputs = false;

 private:
  struct Operand {
    nb::object name;
    nb::object value;
    Buffer borrowed;
    Buffer* shared = nullptr;  // in its place, where the value has one; `borrowed` keeps it alive
  };

  void take_all(const Model& model, nb::handle tensors, bool are_written);
  Operand take(const Model& model, nb::object name, nb::object value, bool is_written);
  void settle_on(const Model& model, int gpu, const std::string& what);
  const Operand* given_as(nb::handle output_name) const;

  nb::tuple output_names_;
  std::vector<laneway_named_tensor> named_;  // the inputs, then the outputs
  std::vector<Operand> operands_;
  size_t input_count_ = 0;
  int gpu_ = kHost;
  laneway_memory output_memory_ = LANEWAY_MEMORY_HOST;
};

// Whether its values are blocks of memory, which can lie anywhere.
inline bool is_flat(laneway_dtype dtype) { return dtype != LANEWAY_STRING && dtype < LANEWAY_SEQUENCE; }

}  // namespace lw::python
