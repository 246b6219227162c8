// The model of the API's tests, small enough to check with plain loops:
//
//   pooled = sum over the sequence of table[ids]         ids       int64 [batch, sequence]
//   scores = tanh(concat(pooled, features) @ weights)    features  float32 [batch, 16]
#pragma once

#include <gtest/gtest.h>

#include <laneway/laneway.hpp>

namespace laneway::test::scorer {

constexpr int64_t kVocabulary = 50;
constexpr int64_t kWidth = 16;
constexpr int64_t kClasses = 8;

const std::vector<std::byte>& bytes();

// In fp32.
Model load(const Runtime& runtime);

Tensors inputs(uint32_t seed, int64_t batch = 3, int64_t sequence = 5);

// As inputs(seed), with one id replaced.
Tensors inputs_with_id(uint32_t seed, int64_t id);

// Whether `outputs` are what the model gives for `inputs`. The host must be able to read both.
testing::AssertionResult is_right(const Tensors& outputs, const Tensors& inputs, double tolerance = 1e-4);

// Whether a run of `model` gives the right outputs.
testing::AssertionResult works(const Model& model, uint32_t seed = 1);

}  // namespace laneway::test::scorer
