// Embeds sentences with MiniLM from 16 threads that share one Model, and finds each sentence's nearest neighbour.
// usage: laneway_demo MODEL DEVICE, with a line on standard input for each sentence: its text, a tab, its token ids
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <future>
#include <iostream>
#include <laneway/laneway.hpp>
#include <numeric>
#include <sstream>

#include "memory.h"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kThreads = 16;
constexpr uint64_t kBudgetMiB = 256;
constexpr Seconds kWarmUpTime{1};
constexpr Seconds kMeasuredTime{2};

struct Sentence {
  std::string text;
  std::vector<int64_t> tokens;
  laneway::Tensors inputs;
  std::vector<float> embedding;
};

laneway::Tensor padded(const std::vector<int64_t>& values, size_t length) {
  auto tensor = laneway::Tensor::allocate(laneway::DType::Int64, {1, static_cast<int64_t>(length)});
  const std::span row = tensor.values<int64_t>();
  std::fill(std::copy(values.begin(), values.end(), row.begin()), row.end(), 0);
  return tensor;
}

std::vector<Sentence> read_sentences(std::istream& input) {
  std::vector<Sentence> sentences;
  size_t longest = 0;
  for (std::string text, ids; std::getline(input, text, '\t') && std::getline(input, ids);) {
    Sentence& sentence = sentences.emplace_back(Sentence{.text = text});
    std::istringstream numbers(ids);
    for (int64_t id = 0; numbers >> id;) sentence.tokens.push_back(id);
    longest = std::max(longest, sentence.tokens.size());
  }
  if (sentences.size() < kThreads) throw std::runtime_error("expected at least one sentence for each thread");
  for (Sentence& sentence : sentences) {
    sentence.inputs = {{"input_ids", padded(sentence.tokens, longest)},
                       {"attention_mask", padded(std::vector<int64_t>(sentence.tokens.size(), 1), longest)},
                       {"token_type_ids", padded({}, longest)}};
  }
  return sentences;
}

float dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

// The mean of the tokens' hidden states, scaled to length 1.
std::vector<float> embed(const laneway::Model& model, const Sentence& sentence) {
  const laneway::Tensor states = model.run(sentence.inputs)["last_hidden_state"];
  const std::span values = states.values<const float>();
  const auto width = static_cast<size_t>(states.shape().back());
  std::vector<float> embedding(width);
  for (size_t token = 0; token < sentence.tokens.size(); ++token) {
    for (size_t i = 0; i < width; ++i) embedding[i] += values[token * width + i];
  }
  const float length = std::sqrt(dot(embedding, embedding));
  for (float& value : embedding) value /= length;
  return embedding;
}

// Each thread embeds its share of the sentences, over and over. Gives every call's latency, sorted.
std::vector<Seconds> embed_from_threads(const laneway::Model& model, std::vector<Sentence>& sentences, Seconds time) {
  const auto end = Clock::now() + time;
  const auto work = [&](size_t thread) {
    std::vector<Seconds> latencies;
    do {
      for (size_t i = thread; i < sentences.size(); i += kThreads) {
        const auto start = Clock::now();
        sentences[i].embedding = embed(model, sentences[i]);
        latencies.emplace_back(Clock::now() - start);
      }
    } while (Clock::now() < end);
    return latencies;
  };
  std::vector<std::future<std::vector<Seconds>>> threads(kThreads);
  for (size_t i = 0; i < kThreads; ++i) threads[i] = std::async(std::launch::async, work, i);
  std::vector<Seconds> all;
  for (auto& thread : threads) {
    const std::vector<Seconds> latencies = thread.get();
    all.insert(all.end(), latencies.begin(), latencies.end());
  }
  std::sort(all.begin(), all.end());
  return all;
}

void print_nearest_neighbours(const std::vector<Sentence>& sentences) {
  std::printf("\n%-58s %-6s  %s\n", "sentence", "cosine", "nearest neighbour");
  for (const Sentence& sentence : sentences) {
    const auto similarity = [&](const Sentence& other) {
      return &other == &sentence ? -2.0F : dot(sentence.embedding, other.embedding);
    };
    const Sentence& nearest = *std::ranges::max_element(sentences, {}, similarity);
    std::printf("%-58s %6.2f  %s\n", sentence.text.c_str(), similarity(nearest), nearest.text.c_str());
  }
}

void demonstrate(const std::string& model_path, const std::string& device) {
  std::vector<Sentence> sentences = read_sentences(std::cin);
  const laneway::Runtime runtime({.device = device});
  const bool fell_back = device == "auto" && runtime.device() == "cpu";
  std::printf("device      %s%s\n", runtime.device().c_str(),
              fell_back ? ": no usable NVIDIA GPU was found, so ONNX Runtime runs the model behind Laneway's API" : "");
  std::fflush(stdout);

  // ONNX Runtime allocates for itself, so its devices take no budget.
  const bool has_budget = runtime.device().starts_with("cuda") || runtime.device() == "reference";
  if (has_budget) runtime.set_memory_budget(kBudgetMiB << 20U);
  const MemoryMeter memory(runtime.device());
  const laneway::Model model = runtime.load(model_path);
  model.warm(sentences.front().inputs.shapes(), kThreads);
  embed_from_threads(model, sentences, kWarmUpTime);

  const laneway::Stats before = runtime.stats();
  const auto start = Clock::now();
  const std::vector<Seconds> latencies = embed_from_threads(model, sentences, kMeasuredTime);
  const Seconds elapsed = Clock::now() - start;
  const laneway::Stats after = runtime.stats();
  const auto milliseconds = [&](size_t percentile) {
    return latencies[latencies.size() * percentile / 100].count() * 1e3;
  };

  print_nearest_neighbours(sentences);
  std::printf("\nthroughput  %.0f sentences a second from %zu threads on %s\n",
              static_cast<double>(latencies.size()) / elapsed.count(), kThreads, runtime.device().c_str());
  std::printf("latency     p50 %.2f ms, p99 %.2f ms\n", milliseconds(50), milliseconds(99));
  std::printf("batches     %.1f requests on average, though each call holds one sentence\n",
              static_cast<double>(latencies.size()) / static_cast<double>(after.batches - before.batches));
  if (has_budget) {
    std::printf("budget      %" PRIu64 " MiB, of which at most %" PRIu64 " were in use; the weights take %" PRIu64 "\n",
                kBudgetMiB, after.peak_device_bytes >> 20U, after.weight_bytes >> 20U);
  }
  std::printf("memory      %s\n", memory.describe().c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: laneway_demo MODEL DEVICE < SENTENCES");
  demonstrate(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "laneway_demo: %s\n", error.what());
  return 1;
}
