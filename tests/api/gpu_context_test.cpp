#include "api/gpu.h"
#include "api/scorer.h"
#include "support/errors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using GpuContexts = GpuTest;

TEST_F(GpuContexts, AutoPicksTheGpu) { EXPECT_EQ(Runtime().device(), "cuda:0"); }

TEST_F(GpuContexts, AThreadWithoutAContextIsLeftWithoutOne) {
  std::thread([] {
    EXPECT_TRUE(scorer::works(scorer::load(Runtime({.device = "cuda"}))));
    EXPECT_EQ(current_context(), nullptr);
  }).join();
}

TEST_F(GpuContexts, ThreadsWithTheirOwnContextsRunAndGetThemBack) {
  const Model shared = scorer::load(runtime());
  on_threads(3, [&](uint32_t thread) {
    const Context own(Context::kOwn);
    for (uint32_t seed = 0; seed < 10; ++seed) {
      EXPECT_TRUE(scorer::works(shared, 100 * thread + seed));
      EXPECT_EQ(current_context(), own.get());
    }
    EXPECT_THROW(shared.run(scorer::inputs_with_id(1, scorer::kVocabulary)), InvalidInput);
    EXPECT_EQ(current_context(), own.get());
    EXPECT_TRUE(scorer::works(scorer::load(Runtime({.device = "cuda"}))));
    EXPECT_EQ(current_context(), own.get());
  });
  // Nothing of the model's was made in a context that is now gone.
  EXPECT_TRUE(scorer::works(shared));
}

TEST_F(GpuContexts, AStreamOrPointerOfAnotherContextIsRefused) {
  const Model model = scorer::load(runtime());
  const Stream good_stream;
  const Tensors inputs = clone(scorer::inputs(1), Memory::Pinned);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Pinned);

  const Context own(Context::kOwn);
  const Stream foreign_stream;
  CUdeviceptr address = 0;  // freed with its context
  check(driver().cuMemAlloc(&address, 4096), "allocate device memory");
  const Tensor foreign = Tensor::wrap(reinterpret_cast<float*>(address), {3, scorer::kWidth});
  const Tensors foreign_inputs{{"ids", inputs["ids"]}, {"features", foreign}};

  EXPECT_TRUE(throws<WrongContext>([&] { model.enqueue(foreign_stream.get(), inputs, outputs); }, "stream"));
  EXPECT_TRUE(throws<WrongContext>([&] { model.enqueue(good_stream.get(), foreign_inputs, outputs); }, "features"));
  EXPECT_TRUE(throws<WrongContext>([&] { model.run(foreign_inputs); }, "features"));
  EXPECT_TRUE(throws<WrongContext>([&] { model.run(inputs, {{"pooled", foreign}}); }, "pooled"));
  EXPECT_EQ(current_context(), own.get());

  model.enqueue(good_stream.get(), inputs, outputs).wait();
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
  EXPECT_TRUE(scorer::works(model));
}

}  // namespace
}  // namespace laneway::test
