// A session's run either moves its state on and gives its results, or does neither.
#include "api/talker.h"
#include "faults/sweep.h"

namespace laneway::test {
namespace {

struct SessionUser {
  void open() {
    static const std::vector<std::byte> bytes = talker::write();
    model = runtime.emplace(RuntimeOptions{.device = device, .pinned_budget = 4_MiB, .max_lanes = 2}).load(bytes);
    laneway_session* opened = nullptr;
    detail::check(laneway_session_create(model->handle(), nullptr, 0, &opened));
    session.reset(opened);
    step({1, 2});
    step({3});
  }

  // Through the C API, since the header allocates after the run.
  std::optional<Tensor> step(const std::vector<int64_t>& tokens) {
    const Tensors inputs = talker::inputs_for(tokens);
    const RequestOptions options;
    const detail::Request request(inputs, {}, options);
    std::array<laneway_tensor*, 3> results{};
    const bool has_run =
        attempt([&] { detail::check(laneway_session_run(session.get(), request.get(), results.data())); });
    if (has_run) history.insert(history.end(), tokens.begin(), tokens.end());
    int64_t length = 0;
    detail::check(laneway_session_length(session.get(), &length));
    EXPECT_EQ(length, std::ssize(history));
    return has_run ? std::optional(Tensor(results[0])) : std::nullopt;
  }

  // The first step copies a page that a fork shares, and the second goes past that page's end.
  void fork_and_go_on() {
    laneway_session* fork = nullptr;
    attempt([&] { detail::check(laneway_session_fork(session.get(), &fork)); });
    step({4});
    step(std::vector<int64_t>(64, 7));
    laneway_session_release(fork);
  }

  void expect_all_is_well() {
    const std::optional<Tensor> logits = step({6});
    ASSERT_TRUE(logits);
    EXPECT_TRUE(device == "cuda" || is_close(*logits, talker::logits_after(*model, history), 1e-5));
    model.reset();
    session.reset();
    expect_nothing_held(*runtime);
  }

  std::string device;
  std::optional<Runtime> runtime;
  std::optional<Model> model;
  std::unique_ptr<laneway_session, detail::Releaser<laneway_session_release>> session;
  std::vector<int64_t> history;
};

using SessionRuns = FailingHost;
LANEWAY_TEST_ON_DEVICES(SessionRuns);

TEST_P(SessionRuns, SurviveEachFailedAllocation) {
  sweep<SessionUser>(device(), Site::HostAllocation, &SessionUser::open, &SessionUser::fork_and_go_on);
}

TEST(GpuDriver, FailsUnderASession) {
  LANEWAY_NEEDS_GPU();
  sweep<SessionUser>("cuda", Site::DriverCall, &SessionUser::open, &SessionUser::fork_and_go_on);
}

}  // namespace
}  // namespace laneway::test
