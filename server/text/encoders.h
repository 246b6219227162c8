#pragma once

#include "server/text/text_model.h"

namespace lw::server {

// Refuses a model whose inputs and outputs do not suit the embedding or reranking that its folder describes.
void check_encoder(const TextModel& text_model, const laneway::Model& model);

}  // namespace lw::server
