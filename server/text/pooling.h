// One vector for a text, from those of its tokens, as sentence-transformers defines it.
#pragma once

#include "server/text/text_model.h"

namespace lw::server {

// `tokens` has rows of `width`. The first `skipped` count only for Pooling::First.
std::vector<float> pool(std::span<const float> tokens, size_t width, std::span<const Pooling> modes, size_t skipped);

// To a length of 1.
void normalise(std::vector<float>& embedding);

}  // namespace lw::server
