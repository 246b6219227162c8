#include "device/weight_store.h"

#include <limits>

#include "device/restoring.h"
#include "engine/cases.h"
#include "plan/footprint.h"
#include "support/threads.h"

namespace lw::test {
namespace {

class WeightStoreTest : public testing::Test {
 protected:
  // Rounds as a GPU's does.
  class CountingMemory final : public WeightMemory {
   public:
    explicit CountingMemory(std::atomic<size_t>& copied) : copied_(copied) {}
    bool has_tf32() const override { return true; }
    void copy(void* to, const void* from, size_t bytes) override {
      copied_ += bytes;
      WeightMemory::copy(to, from, bytes);
    }

   private:
    std::atomic<size_t>& copied_;
  };

  using Use = std::function<ir::Value(ir::Builder&, ir::Value)>;

  static ir::Value multiplied(ir::Builder& b, ir::Value w) {
    return matmul(b, b.input(kFloat, {20, b.shape(w)[0]}), w);
  }
  static ir::Value added(ir::Builder& b, ir::Value w) { return binary(b, ir::Op::Add, b.input(kFloat, b.shape(w)), w); }

  static plan::Plan plan_with(const Tensor& constant, const Use& use, Precision precision = Precision::Default) {
    return plan_of({"", [&](ir::Builder& b) { return std::vector{use(b, b.constant(constant))}; }}, precision);
  }

  static std::string bytes_of(const Tensor& tensor) { return {static_cast<const char*>(tensor.data), tensor.bytes()}; }

  // Whether it could be evicted.
  bool evict(const Tensor& constant, const plan::Plan& plan) {
    std::vector<Restorable> found = find_restorable(plan, *store->load(plan, "a model"));
    if (found.empty()) return false;
    Evictable::of(constant)->set_restore(std::move(found[0].restore));
    Evictable::of(constant)->evict();
    return true;
  }

  size_t charged() const { return budget->figures().of(lw::Use::Weights); }

  std::atomic<size_t> copied = 0;
  const std::shared_ptr<Budget> budget = std::make_shared<Budget>();
  const std::shared_ptr<WeightStore> store =
      std::make_shared<WeightStore>(budget, std::make_unique<CountingMemory>(copied));
};

TEST_F(WeightStoreTest, HoldsEqualBytesInOneLayoutOnce) {
  const auto load = [&](uint32_t seed, Precision precision) {
    return store->load(plan_with(random_tensor(kFloat, {64, 48}, seed), multiplied, precision), "a model");
  };
  const auto first = load(1, Precision::Default);
  const size_t once = copied;
  EXPECT_EQ(load(1, Precision::Default)->addresses(), first->addresses());
  EXPECT_EQ(copied, once);
  EXPECT_NE(load(2, Precision::Default)->addresses(), first->addresses());
  EXPECT_NE(load(1, Precision::Fp32)->addresses(), first->addresses());
}

TEST_F(WeightStoreTest, ChargesWhatItsPlansAreSaidToNeedAndGivesItBack) {
  std::vector<plan::Plan> plans;
  plans.reserve(101);
  for (uint32_t seed = 0; seed < 100; ++seed)
    plans.push_back(plan_with(random_tensor(kFloat, {300}, seed % 70), added));
  plans.insert(plans.begin() + 1, plan_with(random_tensor(kFloat, {1100, 1000}, 0), added));
  std::vector<const plan::Plan*> loaded;
  std::vector<std::shared_ptr<const Weights>> held;
  for (const plan::Plan& plan : plans) {
    loaded.push_back(&plan);
    held.push_back(store->load(plan, "a model"));
    EXPECT_EQ(charged(), plan::weight_bytes(loaded));
  }
  EXPECT_EQ(charged(), 3 * kPageBytes);
  held[1].reset();
  EXPECT_EQ(charged(), 2 * kPageBytes);
  held.clear();
  EXPECT_EQ(charged(), 0);
}

TEST_F(WeightStoreTest, ThreadsLoadRestoreAndUnloadAtOnce) {
  const Tensor constant = Evictable::wrap(random_tensor(kFloat, {128, 96}, 1));
  const std::string expected = bytes_of(constant);
  ASSERT_TRUE(evict(constant, plan_with(constant, multiplied)));
  laneway::test::on_threads(4, [&](uint32_t /*thread*/) {
    for (int round = 0; round < 20; ++round) {
      const auto weights = store->load(plan_with(constant, added), "a variant");
      Evictable::of(constant)->evict();
      EXPECT_TRUE(bytes_of(weights->entries().at(0).download()) == expected);
    }
  });
  EXPECT_EQ(charged(), kPageBytes);
}

TEST_F(WeightStoreTest, RestoresEveryBitFromEachLayoutAndPrecision) {
  const std::vector<Use> uses{
      multiplied, added,
      [](ir::Builder& b, ir::Value w) {
        return multiplied(b, concat(b, {weights(b, {144, 8}), w}, 1));
      },
      [](ir::Builder& b, ir::Value w) {
        return concat(b, {multiplied(b, slice(b, w, 1, 0, 40, 1)), multiplied(b, slice(b, w, 1, 40, 59, 1))}, 1);
      },
      [](ir::Builder& b, ir::Value w) {
        const ir::Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
        return convolution(b, b.input(kFloat, {1, 33, 8, 8}), reshape(b, w, {48, 33, 3, 3}), window, 1);
      }};
  using Limits = std::numeric_limits<float>;
  const std::array unusual{Limits::max(), -Limits::infinity(),  std::bit_cast<float>(0xFFC01234U),
                           -0.0F,         Limits::denorm_min(), 3e-6F,
                           1 + 0x1p-11F};
  for (const Precision precision : {Precision::Fp32, Precision::Default, Precision::Fp16, Precision::Bf16}) {
    for (size_t use = 0; use < uses.size(); ++use) {
      SCOPED_TRACE(testing::Message() << "use " << use << " at precision " << static_cast<int>(precision));
      const Tensor constant = Evictable::wrap(random_tensor(kFloat, {144, 99}, use));
      // Weights that overflow float16 would stay wide.
      std::copy(unusual.begin() + (precision == Precision::Fp16 ? 3 : 0), unusual.end(),
                static_cast<float*>(constant.data) + 5000);
      const std::string expected = bytes_of(constant);
      ASSERT_TRUE(evict(constant, plan_with(constant, uses[use], precision)));
      std::memset(constant.data, 0, constant.bytes());

      const size_t before = copied;
      store->load(plan_with(constant, uses[use], precision), "a variant");
      EXPECT_EQ(copied, before) << "a plan whose weights are stored moves nothing";
      EXPECT_TRUE(bytes_of(resident(constant)) == expected);
    }
  }
}

TEST_F(WeightStoreTest, KeepsOnTheHostWhatTheDeviceHasOnlyInPart) {
  const Tensor constant = Evictable::wrap(random_tensor(kFloat, {144, 99}, 1));
  const std::vector<Use> uses{[](ir::Builder& b, ir::Value w) { return multiplied(b, slice(b, w, 1, 0, 98, 1)); },
                              [](ir::Builder& b, ir::Value w) { return multiplied(b, slice(b, w, 0, 1, 143, 1)); },
                              [](ir::Builder& b, ir::Value w) {
                                const ir::Value half = slice(b, w, 0, 0, 72, 2);
                                return multiplied(b, concat(b, {half, half}, 0));
                              },
                              [](ir::Builder& b, ir::Value w) { return multiplied(b, binary(b, ir::Op::Mul, w, w)); }};
  for (const Use& use : uses) EXPECT_FALSE(evict(constant, plan_with(constant, use)));
}

TEST_F(WeightStoreTest, EvictsNothingThatIsBeingRead) {
  const Tensor constant = Evictable::wrap(random_tensor(kFloat, {128, 96}, 1));
  const std::string expected = bytes_of(constant);
  const Tensor held = resident(constant);
  ASSERT_TRUE(evict(constant, plan_with(constant, added)));
  EXPECT_TRUE(bytes_of(held) == expected);
}

}  // namespace
}  // namespace lw::test
