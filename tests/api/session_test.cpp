#include <gmock/gmock.h>

#include <fstream>
#include <laneway/generate.hpp>
#include <thread>

#include "api/talker.h"
#include "support/devices.h"
#include "support/system.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using Sessions = DeviceTest;
LANEWAY_TEST_ON_DEVICES(Sessions);

TEST_P(Sessions, ForksKeepTheirOwnStateWhichMovesToTheHostAndBack) {
  const Runtime tight({.device = device(), .memory_budget = 64_MiB});
  const Model model = tight.load(talker::write(), {.precision = "fp32"});
  const std::vector<int64_t> prompt(70, 5);
  Session first = model.session();
  EXPECT_EQ(first.run(talker::inputs_for(prompt)).size(), 1U);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int64_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      Session session = first.fork();
      std::vector<int64_t> history(prompt.begin(), prompt.end() - 3 * thread);
      session.rewind(std::ssize(history));
      for (int64_t step = 0; step < 4; ++step) {
        history.push_back(thread + step);
        EXPECT_TRUE(is_close(session.run(talker::inputs_for({history.back()}))["logits"],
                             talker::logits_after(model, history), 1e-5));
        EXPECT_EQ(session.length(), std::ssize(history));
      }
    });
  }
  const auto evict = [&] {
    const Stats stats = tight.stats();
    const auto all_the_rest = static_cast<int64_t>(stats.memory_budget - stats.reserve_bytes - stats.weight_bytes);
    tight.allocate(Memory::Device, DType::UInt8, {all_the_rest});
  };
  threads.clear();
  EXPECT_GT(tight.stats().tensor_bytes, 0U);
  evict();
  EXPECT_EQ(tight.stats().tensor_bytes, 0U);
  first.rewind(69);
  EXPECT_TRUE(is_close(first.run(talker::inputs_for({5}))["logits"], talker::logits_after(model, prompt), 1e-5));
  EXPECT_THROW(model.session({{"past_key", "logit"}}), InvalidArgument);
}

TEST_P(Sessions, AGeneratorGivesTheLikeliestTokens) {
  const TemporaryFolder folder;
  const std::vector<std::byte> bytes = talker::write();
  std::ofstream(folder.path() / "model.onnx", std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  const Model model = runtime().load(bytes, {.precision = "fp32"});
  const std::vector<int64_t> prompt{3, 9, 4};
  std::vector<int64_t> expected = prompt;
  for (int step = 0; step < 5; ++step) {
    const std::vector<double> logits = to_doubles(talker::logits_after(model, expected));
    expected.push_back(std::ranges::max_element(logits) - logits.begin());
  }

  const Generator generator(runtime(), folder.path(), {.precision = "fp32"});
  const auto generate = [&](const GenerationOptions& options) {
    std::vector<int64_t> tokens = prompt;
    for (const int64_t token : generator.generate(prompt, options)) tokens.push_back(token);
    return tokens;
  };
  EXPECT_EQ(generate({.max_new_tokens = 5}), expected);
  EXPECT_EQ(generate({.max_new_tokens = 5, .temperature = 9, .top_k = 1}), expected);
  EXPECT_THAT(generate({.stop_tokens = {{expected[3]}}}), testing::ElementsAre(3, 9, 4, expected[3]));
  EXPECT_EQ(generate({.max_new_tokens = 3, .beams = 3}).size(), 6U);
  EXPECT_THROW(generate({.top_p = 2}), InvalidArgument);

  // Every other caller leaves after its first token.
  on_threads(6, [&](uint32_t caller) {
    if (caller % 2 == 0) {
      EXPECT_EQ(generate({.max_new_tokens = 5}), expected);
    } else {
      EXPECT_EQ(*generator.generate(prompt, {.max_new_tokens = 20}).begin(), expected[3]);
    }
  });
  EXPECT_EQ(runtime().stats().tensor_bytes, 0U);
}

}  // namespace
}  // namespace laneway::test
