#include "server/config/parse.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "server/config/model_config.h"

namespace lw::server {
namespace {

struct FirstTextError : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view cause) override {
#else
  void AddError(int line, int column, const std::string& cause) override {
#endif
    if (message.empty()) message = text("line {}, column {}: {}", line + 1, column + 1, printable(cause));
  }

  std::string message;
};

}  // namespace

triton::ModelConfig parse_config_text(const std::string& contents) {
  FirstTextError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  triton::ModelConfig config;
  if (!parser.ParseFromString(contents, &config)) refuse_config("{}", error.message);
  return config;
}

}  // namespace lw::server
