#include <laneway/laneway.h>

#include <nlohmann/json.hpp>

#include "cli/console.h"
#include "cli/plan/needs.h"

namespace lw::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string in_mib(size_t bytes) { return text("{} MiB", mebibytes_up(bytes)); }

void print_model(const Needs& needs, const ModelNeed& model) {
  print_line(printable(model.path));
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    print_line(text("  {}: {}", printable(model.names[i]), format_type(model.inputs[i])));
  }
  const std::string weights =
      model.shares_with ? "shared with " + printable(needs.models[*model.shares_with].path) : in_mib(model.weights);
  const std::string split =
      model.least_arena < model.whole_arena ? text(", or {} in parts", in_mib(model.least_arena)) : "";
  print_line(text("  weights {}; arena {}{}", weights, in_mib(model.whole_arena), split));
  if (model.token_state > 0) {
    print_line(text("  a session holds {} bytes for each token{}", model.token_state,
                    model.encoded_state > 0 ? text(", and {} for each of the encoder's", model.encoded_state) : ""));
  }
  if (!model.is_exact)
    print_line("  its sizes may depend on data, so a request can need more; `laneway bench` measures the peak");
}

void print_breakdown(std::string_view title, const Breakdown& parts) {
  print_line(text("{:<8}{:>12}{:>12}{:>12}{:>12}", title, in_mib(parts.weights), in_mib(parts.arenas),
                  in_mib(parts.reserve), in_mib(parts.total)));
}

std::string in_words(const Service& service) {
  if (service.is_split) return "the largest request is split, and one runs at a time";
  return text("there is room for {} of the largest requests at once, unsplit", service.at_once);
}

Json describe(const Breakdown& parts) {
  return {{"bytes", parts.total},
          {"weight_bytes", parts.weights},
          {"arena_bytes", parts.arenas},
          {"reserve_bytes", parts.reserve}};
}

Json describe(const Needs& needs, const ModelNeed& model, std::optional<size_t> budget) {
  Json inputs = Json::array();
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Tensor& input = model.inputs[i];
    inputs.push_back({{"name", model.names[i]}, {"dtype", std::string(name_of(input.dtype))}, {"shape", input.shape}});
  }
  const Service service = needs.service(model, budget.value_or(0));
  return {{"model", model.path},
          {"inputs", inputs},
          {"shares_with", model.shares_with ? Json(needs.models[*model.shares_with].path) : Json()},
          {"weight_bytes", model.weights},
          {"arena_bytes", model.whole_arena},
          {"least_arena_bytes", model.least_arena},
          {"state_bytes_per_token", model.token_state},
          {"state_bytes_per_encoder_token", model.encoded_state},
          {"exact", model.is_exact},
          {"at_once", budget ? Json(service.at_once) : Json()},
          {"split", budget ? Json(service.is_split) : Json()}};
}

}  // namespace

void print_needs(const Needs& needs, std::optional<size_t> budget) {
  for (const ModelNeed& model : needs.models) print_model(needs, model);
  print_line(text("\n{:<8}{:>12}{:>12}{:>12}{:>12}", "", "weights", "arenas", "reserve", "budget"));
  print_breakdown("minimum", needs.minimum());
  print_breakdown("unsplit", needs.unsplit());
  if (budget && needs.fits(*budget)) print_breakdown("given", needs.within(*budget));

  const size_t minimum = mebibytes_up(needs.minimum().total);
  const size_t unsplit = mebibytes_up(needs.unsplit().total);
  print_line(text("\nA memory budget of {}MiB serves the largest requests{}.", minimum,
                  unsplit > minimum ? text(" in parts, and one of {}MiB in one piece", unsplit) : ""));
  if (!budget || !needs.fits(*budget)) return;
  print_line("The given budget fits.");
  for (const ModelNeed& model : needs.models) {
    print_line(text("  {}: {}", printable(model.path), in_words(needs.service(model, *budget))));
  }
}

std::string to_json(const Needs& needs, const std::string& precision, std::optional<size_t> budget) {
  Json models = Json::array();
  for (const ModelNeed& model : needs.models) models.push_back(describe(needs, model, budget));
  const Json whole = {{"laneway_version", laneway_version()},
                      {"precision", precision},
                      {"models", models},
                      {"minimum", describe(needs.minimum())},
                      {"unsplit", describe(needs.unsplit())},
                      {"budget", budget ? describe(needs.within(*budget)) : Json()},
                      {"fits", budget ? Json(needs.fits(*budget)) : Json()}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace lw::cli
