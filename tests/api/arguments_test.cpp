// Options, tensors and the C API's edges: all that needs no particular device.
#include <array>
#include <thread>

#include "api/scorer.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

testing::AssertionResult is_refused(laneway_status status, std::string_view phrase) {
  return throws<InvalidArgument>([&] { detail::check(status); }, phrase);
}

laneway_status create_runtime(const std::vector<laneway_option>& options) {
  laneway_runtime* runtime = nullptr;
  const laneway_status status = laneway_runtime_create(options.data(), options.size(), &runtime);
  EXPECT_EQ(runtime != nullptr, status == LANEWAY_OK);
  laneway_runtime_release(runtime);
  return status;
}

TEST(Options, AnUnknownNameGivesTheNearestKnownOne) {
  EXPECT_TRUE(
      is_refused(create_runtime({{"devise", "cpu"}}), R"(unknown runtime option "devise"; did you mean "device"?)"));
  EXPECT_TRUE(is_refused(create_runtime({{"maxlanes", "2"}}), R"(did you mean "max_lanes"?)"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", "cpu"}, {"device", "cuda"}}), R"("device" is given twice)"));
  const laneway_option option{"percision", "fp16"};
  laneway_model* model = nullptr;
  EXPECT_TRUE(is_refused(laneway_model_load(shared_runtime("reference").handle(), "model.onnx", &option, 1, &model),
                         R"(unknown model option "percision"; did you mean "precision"?)"));
}

TEST(Options, AnUnknownValueGivesTheNearestKnownOne) {
  const std::pair<const char*, std::string> guesses[] = {{"refrence", "reference"}, {"gpu", "cuda"},
                                                         {"cuda:x", "cuda:0"},      {"cuda:-1", "cuda:0"},
                                                         {"cuda:0x", "cuda:0"},     {"cuda:99999999999", "cuda:0"}};
  for (const auto& [device, guess] : guesses) {
    EXPECT_TRUE(is_refused(create_runtime({{"device", device}}), "did you mean \"" + guess + "\"?"));
  }
  EXPECT_TRUE(throws<InvalidArgument>(
      [] { shared_runtime("reference").load(scorer::bytes(), {.precision = "float32"}); },
      R"(option "precision": expected default, fp32, fp16 or bf16, got "float32"; did you mean "fp32"?)"));
}

TEST(Options, MaxLanesIsASmallPositiveNumber) {
  for (const char* lanes : {"0", "-1", "1025", "two", "2.5", ""}) {
    EXPECT_TRUE(is_refused(create_runtime({{"device", "reference"}, {"max_lanes", lanes}}), "from 1 to 1024"));
  }
  EXPECT_EQ(create_runtime({{"device", "reference"}, {"max_lanes", "1024"}}), LANEWAY_OK);
  EXPECT_THROW(Runtime({.device = "reference", .max_lanes = -1}), InvalidArgument);
}

TEST(Options, OfQueuesBatchesAndGraphsAreChecked) {
  const auto load = [](const ModelOptions& options) {
    return [options] { shared_runtime("reference").load(scorer::bytes(), options); };
  };
  EXPECT_TRUE(throws<InvalidArgument>(load({.priority = "hihg"}), R"(did you mean "high"?)"));
  EXPECT_TRUE(throws<InvalidArgument>(load({.max_batch = -1}), "max_batch"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", "reference"}, {"max_queue", "0"}}), "max_queue"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", "reference"}, {"graphs", "offf"}}), R"(did you mean "off"?)"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", "reference"}, {"pinned_budget", "lots"}}), "pinned_budget"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", "reference"}, {"provider.device_id", "1"}}), "ort:PROVIDER"));
}

TEST(Options, AnAbsentCardIsAnErrorAndNeverTheCpu) { EXPECT_THROW(Runtime({.device = "cuda:999"}), DeviceUnavailable); }

TEST(TensorHandles, KnowTheirTypeAndShape) {
  const std::array<uint16_t, 6> values{};
  const Tensor tensor = Tensor::wrap(values.data(), {2, 3});
  EXPECT_EQ(tensor.dtype(), DType::UInt16);
  EXPECT_EQ(tensor.shape(), (Shape{2, 3}));
  EXPECT_EQ(tensor.bytes(), 12U);
  EXPECT_EQ(tensor.values<const uint16_t>().data(), values.data());
  EXPECT_TRUE(throws<InvalidArgument>([&] { tensor.values<int16_t>(); }, "holds uint16, not int16"));
  EXPECT_EQ(Tensor::allocate(DType::Float64, {}).values<double>().size(), 1U);
  static_assert(dtype_of<bool>() == DType::Bool && dtype_of<long long>() == DType::Int64);
}

TEST(TensorHandles, RefuseAnImpossibleShapeOrType) {
  EXPECT_TRUE(throws<InvalidArgument>([] { Tensor::allocate(DType::Int8, {2, -1}); }, "negative"));
  EXPECT_TRUE(throws<InvalidArgument>([] { Tensor::wrap(nullptr, DType::Int8, {1LL << 40, 1LL << 40}); }, "too many"));
  EXPECT_TRUE(
      throws<InvalidArgument>([] { Tensor::allocate(static_cast<DType>(14), {1}); }, "14 is not a laneway_dtype"));
}

TEST(TensorHandles, StringsAndContainersMustBeWellFormed) {
  const Tensor two = Tensor::of_strings({"a", ""}, {2});
  EXPECT_TRUE(throws<InvalidArgument>([] { Tensor::of_strings({"a"}, {2}); }, "do not fill"));
  EXPECT_TRUE(throws<InvalidArgument>([] { Tensor::allocate(DType::String, {1}); }, "laneway_tensor_create_strings"));
  EXPECT_TRUE(throws<InvalidArgument>([&] { Tensor::of_map(two, Tensor::allocate(DType::Int64, {3})); }, "one length"));
  EXPECT_TRUE(throws<InvalidArgument>([&] { two.items(); }, "not other tensors"));
  laneway_tensor* made = nullptr;
  const laneway_string null{nullptr, 1};
  EXPECT_TRUE(is_refused(laneway_tensor_create_strings(&null, nullptr, 0, &made), "data is null"));
  EXPECT_TRUE(is_refused(laneway_tensor_create_container(LANEWAY_INT8, nullptr, 0, &made), "not a kind of container"));
  EXPECT_TRUE(is_refused(laneway_tensor_item(Tensor::absent().handle(), 0, &made), "no item 0"));
  EXPECT_EQ(made, nullptr);
}

TEST(TensorHandles, AContainerKeepsItsItems) {
  const std::vector<std::string> words{"", std::string("a\0b", 3)};
  const Tensor maps =
      Tensor::of_sequence({Tensor::of_map(Tensor::of_strings(words, {2}), Tensor::allocate(DType::Int64, {2}))});
  EXPECT_EQ(maps.shape(), Shape{1});
  EXPECT_EQ(maps.data(), nullptr);
  EXPECT_EQ(maps.items().at(0).items().at(0).strings(), words);
}

TEST(TensorHandles, StringsAndSequencesGoThroughAModel) {
  ModelWriter writer;
  const std::string words = writer.input("words", DType::String, {"n"});
  const std::string items = writer.node("SplitToSequence", {words});
  writer.output("same", DType::String, writer.node("ConcatFromSequence", {items}, {{"axis", int64_t{0}}}));
  const std::vector<std::string> given{"one", "", std::string(100, 'x')};
  for (const char* device : {"reference", "cpu"}) {
    const Model model = shared_runtime(device).load(writer.bytes());
    EXPECT_EQ(model.inputs()[0].dtype, DType::String);
    const Future future = model.submit({{"words", Tensor::of_strings(given, {3})}});
    EXPECT_EQ(future.get()["same"].strings(), given);
  }
}

TEST(TensorHandles, AMissingNameOrPositionListsWhatThereIs) {
  const Tensors inputs = scorer::inputs(1);
  EXPECT_TRUE(throws<InvalidArgument>([&] { inputs["id"]; }, R"(no tensor "id" among [ids, features])"));
  EXPECT_TRUE(throws<InvalidArgument>([&] { inputs[2]; }, "position 2 of [ids, features]"));
}

TEST(CApi, NullArgumentsAreErrors) {
  const laneway_runtime* runtime = shared_runtime("reference").handle();
  const laneway_request request{.struct_size = sizeof(request)};
  laneway_model* model = nullptr;
  laneway_tensor* tensor = nullptr;
  EXPECT_TRUE(is_refused(laneway_runtime_create(nullptr, 0, nullptr), "runtime is null"));
  EXPECT_TRUE(is_refused(create_runtime({{"device", nullptr}}), "value is null"));
  EXPECT_TRUE(is_refused(laneway_model_load(nullptr, "model.onnx", nullptr, 0, &model), "runtime is null"));
  EXPECT_TRUE(is_refused(laneway_model_load(runtime, nullptr, nullptr, 0, &model), "path is null"));
  EXPECT_TRUE(is_refused(laneway_model_load(runtime, "model.onnx", nullptr, 1, &model), "options is null"));
  EXPECT_TRUE(is_refused(laneway_model_load_bytes(runtime, nullptr, 9, nullptr, 0, &model), "bytes is null"));
  EXPECT_TRUE(is_refused(laneway_tensor_wrap(nullptr, LANEWAY_INT8, nullptr, 2, &tensor), "shape is null"));
  EXPECT_TRUE(is_refused(laneway_tensor_create(nullptr, LANEWAY_MEMORY_PINNED, LANEWAY_INT8, nullptr, 0, &tensor),
                         "need a runtime"));
  EXPECT_TRUE(is_refused(laneway_model_run(nullptr, &request, nullptr), "model is null"));
  EXPECT_TRUE(is_refused(laneway_model_warm(nullptr, nullptr, 0, 0), "model is null"));
  EXPECT_TRUE(is_refused(laneway_runtime_stats(runtime, nullptr), "stats is null"));
  EXPECT_TRUE(is_refused(laneway_runtime_trim(nullptr), "runtime is null"));
  EXPECT_TRUE(is_refused(laneway_runtime_set_memory_budget(nullptr, 0), "runtime is null"));
  EXPECT_TRUE(is_refused(laneway_future_notify(
                             nullptr, [](void*) {}, nullptr),
                         "future is null"));
  EXPECT_TRUE(is_refused(laneway_future_get(nullptr, nullptr), "future is null"));
  EXPECT_TRUE(is_refused(laneway_ticket_wait(nullptr), "ticket is null"));
  EXPECT_EQ(model, nullptr);
  EXPECT_EQ(tensor, nullptr);
  EXPECT_EQ(laneway_model_input(nullptr, 0), nullptr);
}

TEST(CApi, ChecksARequestAndLeavesResultsAloneOnFailure) {
  const Model model = scorer::load(shared_runtime("reference"));
  const Tensors inputs = scorer::inputs(1);
  std::array<laneway_named_tensor, 2> named{{{"ids", inputs[0].handle()}, {"features", nullptr}}};
  laneway_request request{.inputs = named.data(), .input_count = named.size()};
  std::array<laneway_tensor*, 2> results{};
  EXPECT_TRUE(is_refused(laneway_model_run(model.handle(), nullptr, results.data()), "request is null"));
  EXPECT_TRUE(is_refused(laneway_model_run(model.handle(), &request, results.data()), "sizeof(laneway_request)"));
  request.struct_size = sizeof(request);
  EXPECT_TRUE(is_refused(laneway_model_run(model.handle(), &request, results.data()), R"(input "features" is null)"));
  EXPECT_EQ(results, (std::array<laneway_tensor*, 2>{}));
  named[1].tensor = inputs[1].handle();
  EXPECT_EQ(laneway_model_run(model.handle(), &request, nullptr), LANEWAY_OK);
  EXPECT_EQ(laneway_model_enqueue(model.handle(), nullptr, &request, nullptr), LANEWAY_OK);
  EXPECT_EQ(laneway_model_output(model.handle(), 2), nullptr);
}

TEST(CApi, StatsNeedTheirSize) {
  laneway_stats stats{};
  EXPECT_TRUE(is_refused(laneway_runtime_stats(shared_runtime("reference").handle(), &stats), "sizeof(laneway_stats)"));
}

TEST(CApi, WarmChecksItsShapes) {
  const Model model = scorer::load(shared_runtime("reference"));
  const laneway_named_shape no_sizes{"ids", nullptr, 2};
  EXPECT_TRUE(is_refused(laneway_model_warm(model.handle(), nullptr, 2, 0), "inputs is null"));
  EXPECT_TRUE(is_refused(laneway_model_warm(model.handle(), &no_sizes, 1, 0), "shape is null"));
  EXPECT_TRUE(throws<Error>([&] { model.warm({{"ids", {-1, 5}}, {"features", {-1, 16}}}); }, "negative"));
  EXPECT_TRUE(throws<Error>([&] { model.warm({{"ids", {1LL << 40, 5}}, {"features", {1LL << 40, 16}}}); }));
  EXPECT_NO_THROW(model.warm({{"features", {1, 16}}, {"ids", {1, 5}}}, SIZE_MAX));
}

TEST(CApi, EachThreadHasItsOwnLastError) {
  ASSERT_EQ(laneway_ticket_wait(nullptr), LANEWAY_INVALID_ARGUMENT);
  std::thread([] {
    EXPECT_STREQ(laneway_last_error(), "");
    EXPECT_TRUE(is_refused(laneway_future_get(nullptr, nullptr), "future is null"));
  }).join();
  EXPECT_STREQ(laneway_last_error(), "ticket is null");
}

TEST(CApi, ACallerMayPlaceOutputsOnceTheirShapesAreKnown) {
  ModelWriter writer;
  const std::string x = writer.input("x", DType::Float32, {"n"});
  writer.output("placed", DType::Float32, writer.node("Concat", {x, x}, {{"axis", int64_t{0}}}));
  writer.output("declined", DType::Float32, writer.node("Neg", {x}));
  const Model model = shared_runtime("reference").load(writer.bytes());
  const Tensor given = tensor_of<float>({2}, {1, 2});
  const laneway_named_tensor input{"x", given.handle()};
  std::vector<float> memory;
  laneway_request request{.struct_size = sizeof(request), .inputs = &input, .input_count = 1, .place_context = &memory};
  request.place_output = [](void* context, size_t index, const int64_t* shape, size_t) -> void* {
    auto& own = *static_cast<std::vector<float>*>(context);
    if (index == 0) own.resize(shape[0]);
    return index == 0 ? own.data() : nullptr;
  };
  std::array<laneway_tensor*, 2> results{};
  ASSERT_EQ(laneway_model_run(model.handle(), &request, results.data()), LANEWAY_OK);
  EXPECT_EQ(Tensor(results[0]).data(), memory.data());
  EXPECT_EQ(memory, (std::vector<float>{1, 2, 1, 2}));
  EXPECT_EQ(to_doubles(Tensor(results[1])), (std::vector<double>{-1, -2}));

  memory.clear();
  request.struct_size = offsetof(laneway_request, place_output);
  EXPECT_EQ(laneway_model_run(model.handle(), &request, nullptr), LANEWAY_OK);
  EXPECT_TRUE(memory.empty());
}

TEST(CApi, ARefusedNodeHidesNoneAfterIt) {
  ModelWriter writer;
  const std::string first = writer.node("Det", {writer.input("x", DType::Float32, {2, 2})});
  const std::string second = writer.node("Unheard", {writer.node("Neg", {first})});
  writer.output("y", DType::Float32, second);
  const std::vector<std::byte> bytes = writer.bytes();
  std::vector<std::string> refused;
  const auto note = [](void* list, const char* output, const char*) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(output);
  };
  EXPECT_EQ(laneway_find_refused_nodes(bytes.data(), bytes.size(), nullptr, 0, note, &refused), LANEWAY_OK);
  EXPECT_EQ(refused, (std::vector{first, second}));
  EXPECT_EQ(laneway_find_refused_nodes("junk", 4, nullptr, 0, note, &refused), LANEWAY_INVALID_MODEL);
}

TEST(Options, ASharedRuntimesBudgetFollowsItsHoldersAndTheirModels) {
  const auto open = [](uint64_t whole, std::optional<uint64_t> share) {
    return Runtime({.device = "reference", .memory_budget = whole, .shared = true, .memory_share = share});
  };
  const Runtime watcher = open(0, std::nullopt);
  const Runtime first = open(0, 100_MiB);
  {
    const Model outlives_its_handle = scorer::load(open(0, 200_MiB));
    EXPECT_EQ(watcher.stats().memory_budget, 300_MiB);
    EXPECT_EQ(watcher.stats().models, 1U);
    const Runtime whole = open(1_GiB, std::nullopt);
    EXPECT_EQ(open(2_GiB, 0).stats().memory_budget, 1_GiB);
    EXPECT_TRUE(throws<OutOfMemory>([&] { open(1, std::nullopt); }, "budget"));
  }
  EXPECT_EQ(watcher.stats().memory_budget, 100_MiB);
  EXPECT_TRUE(is_refused(create_runtime({{"memory_share", "1GiB"}}), R"(needs the option "shared")"));
}

}  // namespace
}  // namespace laneway::test
