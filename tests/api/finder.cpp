#include "api/finder.h"

#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test::finder {
namespace {

constexpr int64_t kStripes = 16;
constexpr int64_t kStripeWidth = 10;
constexpr int64_t kFrameHeight = 40;

}  // namespace

Pipeline create(const Runtime& runtime) {
  ModelWriter writer;
  const std::string means = writer.node("GlobalAveragePool", {writer.input("x", DType::Float32, {"batch", 3, 20, 20})});
  writer.output("y", DType::Float32, writer.node("Flatten", {means}));
  const Model classifier = runtime.load(writer.bytes());

  const Wire frame = steps::image("frame");
  const Wire raw = steps::input("raw", DType::Float32, {1, 5, kStripes});
  const steps::Detections found = steps::nms(steps::decode_yolo(raw), {.max_detections = kMost});
  const Wire boxes =
      steps::to_frame(found.boxes, steps::resize(frame, {kFrameHeight, kStripes * kStripeWidth}).placement);
  const Wire logits = steps::model(classifier, {steps::normalize(steps::crop(frame, boxes, {20, 20}))})[0];
  return {runtime, {{"count", found.count}, {"labels", steps::top_k(steps::softmax(logits), 1).indices}}};
}

Tensors inputs(int64_t objects, int64_t seed) {
  constexpr int64_t kWidth = kStripes * kStripeWidth;
  std::vector<uint8_t> pixels(kFrameHeight * kWidth * 3);
  for (int64_t i = 0; i < kFrameHeight * kWidth; ++i) pixels[3 * i + (i % kWidth / kStripeWidth + seed) % 3] = 255;
  std::vector<float> raw(5 * kStripes, 8);
  for (int64_t i = 0; i < kStripes; ++i) {
    raw[i] = static_cast<float>(i * kStripeWidth + 5);
    raw[4 * kStripes + i] = i < objects ? 1 - static_cast<float>(i) / 100 : 0;
  }
  return {{"frame", tensor_of({kFrameHeight, kWidth, 3}, pixels)}, {"raw", tensor_of({1, 5, kStripes}, raw)}};
}

testing::AssertionResult is_right(const Tensors& outputs, int64_t objects, int64_t seed) {
  const int64_t count = outputs["count"].values<int64_t>()[0];
  const std::span<const int64_t> labels = outputs["labels"].values<int64_t>();
  if (count != std::min(objects, kMost) || std::ssize(labels) < count)
    return testing::AssertionFailure() << "the count is " << count << ", with " << labels.size() << " labels";
  for (int64_t i = 0; i < count; ++i) {
    if (labels[i] != (i + seed) % 3) return testing::AssertionFailure() << "label " << i << " is " << labels[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace laneway::test::finder
