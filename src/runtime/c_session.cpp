#include <laneway/laneway.h>

#include "runtime/c_boundary.h"

using namespace lw::c_boundary;

struct laneway_session {
  std::shared_ptr<const lw::RuntimeGroup> shared_runtime;  // as in laneway_model
  std::unique_ptr<lw::state::Session> session;
};

namespace {

lw::state::Session& session_of(const laneway_session* session) { return *not_null(session, "session")->session; }

}  // namespace

laneway_status laneway_session_create(const laneway_model* model, const laneway_state_pair* pairs, size_t pair_count,
                                      laneway_session** session) {
  return create(session, "session", [&] {
    std::vector<lw::state::NamedPair> named;
    for (const auto& [input, output, axis] : read_array(pairs, pair_count, "pairs")) {
      if (axis < LANEWAY_REPLACED)
        lw::fail(lw::ErrorKind::InvalidArgument, "state: expected an axis of 0 or more, got {}", axis);
      named.push_back({not_null(input, "a pair's input"), not_null(output, "a pair's output"),
                       axis == LANEWAY_REPLACED ? std::nullopt : std::optional(axis)});
    }
    return new laneway_session{not_null(model, "model")->shared_runtime, model->model.open_session(named)};
  });
}

void laneway_session_release(laneway_session* session) { delete session; }

laneway_status laneway_session_run(laneway_session* session, const laneway_request* request, laneway_tensor** results) {
  return guarded([&] {
    // The handles come first: nothing may fail once the state has moved on.
    lw::state::Session& own = session_of(session);
    Results handles(own.signature().outputs.size());
    std::move(handles).hand_out(own.run(read_request(request)), results);
  });
}

laneway_status laneway_session_length(const laneway_session* session, int64_t* length) {
  return create(length, "length", [&] { return session_of(session).length(); });
}

laneway_status laneway_session_rewind(laneway_session* session, int64_t length) {
  return guarded([&] { session_of(session).rewind(length); });
}

laneway_status laneway_session_reset(laneway_session* session) {
  return guarded([&] { session_of(session).reset(); });
}

laneway_status laneway_session_fork(laneway_session* session, laneway_session** fork) {
  return create(fork, "fork", [&] {
    return new laneway_session{not_null(session, "session")->shared_runtime, session->session->fork()};
  });
}
