#include "sessions.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "requests.h"

namespace lw::python {
namespace {

using SessionHandle = std::unique_ptr<laneway_session, Releaser<laneway_session_release, true>>;
using Pairs = std::vector<std::tuple<std::string, std::string, int32_t>>;

struct Session {
  // For a call to the C API, which gets the handle.
  template <typename Call>
  void use(const Call& action) const {
    call([&] { return action(handle.get()); }, needs_gpu);
  }

  SessionHandle handle;
  bool needs_gpu = true;
};

void open_session(Session* self, const Model& model, const Pairs& named) {
  std::vector<laneway_state_pair> pairs;
  pairs.reserve(named.size());
  for (const auto& [input, output, axis] : named) pairs.push_back({without_nulls(input), without_nulls(output), axis});
  laneway_session* session = nullptr;
  call([&] { return laneway_session_create(model.handle.get(), pairs.data(), pairs.size(), &session); },
       model.needs_gpu);
  new (self) Session{SessionHandle(session), model.needs_gpu};
}

nb::dict run_session(const Session& session, const Model& model, nb::handle inputs, nb::handle outputs,
                     nb::handle output_memory, std::optional<double> timeout) {
  const Operands operands(model, inputs, outputs, output_memory);
  Interruption interruption;
  const laneway_request request = operands.request(timeout, interruption);
  return run_and_wait(model, operands, interruption, [&](laneway_tensor** results) {
    return laneway_session_run(session.handle.get(), &request, results);
  });
}

}  // namespace

void bind_sessions(nb::module_& module) {
  using nb::arg;
  nb::class_<Session>(module, "Session")
      .def("__init__", open_session)
      .def("run", run_session, arg("model"), arg("inputs").none(), arg("out").none(), arg("output_memory").none(),
           arg("timeout").none())
      .def("length",
           [](const Session& self) {
             int64_t length = 0;
             self.use([&](auto* handle) { return laneway_session_length(handle, &length); });
             return length;
           })
      .def("rewind",
           [](const Session& self, int64_t length) {
             self.use([&](auto* handle) { return laneway_session_rewind(handle, length); });
           })
      .def("reset", [](const Session& self) { self.use(laneway_session_reset); })
      .def("fork", [](const Session& self) {
        laneway_session* fork = nullptr;
        self.use([&](auto* handle) { return laneway_session_fork(handle, &fork); });
        return Session{SessionHandle(fork), self.needs_gpu};
      });
}

}  // namespace lw::python
