// Changes to an encoded model that keep its wire format whole. Both give nothing for bytes that do not decode.
#pragma once

#include <string>
#include <string_view>

namespace lw::fuzz {

// Changes a number or a name, or drops or repeats a field.
std::string mutate_model(std::string_view model, unsigned seed);

// Gives the first model a field of the second, or feeds its output to the second's graph.
std::string cross_models(std::string_view first, std::string_view second, unsigned seed);

}  // namespace lw::fuzz
