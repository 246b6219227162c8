#include "server/models/sources.h"

#include <algorithm>
#include <charconv>

#include "base/os.h"
#include "base/paths.h"
#include "server/protocol/json.h"

namespace lw::server {
namespace {

namespace fs = std::filesystem;

template <typename T>
std::optional<T> parse_count(std::string_view digits) {
  T number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && end == digits.data() + digits.size() && number >= 0 ? std::optional(number)
                                                                                     : std::nullopt;
}

// Of protobuf's text format: a word, a string in its quotes, or a mark. Empty at the end.
std::string_view take_token(std::string_view& rest) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto drop = [&](size_t count) { rest.remove_prefix(std::min(count, rest.size())); };
  for (drop(rest.find_first_not_of(kSpace)); rest.starts_with('#'); drop(rest.find_first_not_of(kSpace))) {
    drop(rest.find('\n'));
  }
  size_t length = std::max<size_t>(rest.find_first_of(" \t\r\n#\"'{}[]<>:,;"), 1);
  if (rest.starts_with('"') || rest.starts_with('\'')) {
    for (length = 1; length < rest.size() && rest[length] != rest[0];) length += rest[length] == '\\' ? 2 : 1;
    if (length++ >= rest.size()) fail(ErrorKind::InvalidArgument, "a string is not closed");
  }
  const std::string_view token = rest.substr(0, length);
  drop(length);
  return token;
}

// A scalar without its quotes. A message or a list is passed over.
std::string_view take_value(std::string_view& rest, std::string_view setting) {
  std::string_view token = take_token(rest);
  if (token == ":") token = take_token(rest);
  for (int depth = 0;; token = take_token(rest)) {
    if (token == "{" || token == "[" || token == "<") ++depth;
    if (token == "}" || token == "]" || token == ">") --depth;
    if (token.empty() || depth < 0) fail(ErrorKind::InvalidArgument, "the value of {} is not whole", quote(setting));
    if (depth == 0) return token[0] == '"' || token[0] == '\'' ? token.substr(1, token.size() - 2) : token;
  }
}

ModelConfig parse_config(std::string_view rest, std::string_view name) {
  ModelConfig config;
  for (std::string_view setting = take_token(rest); !setting.empty(); setting = take_token(rest)) {
    // A string may go on in further strings.
    if (setting == "," || setting == ";" || setting[0] == '"' || setting[0] == '\'') continue;
    const std::string_view value = take_value(rest, setting);
    if (setting == "max_batch_size") {
      config.max_batch_size = parse_count<int>(value);
      if (!config.max_batch_size) fail(ErrorKind::InvalidArgument, "max_batch_size is {}", quote(value));
    } else if (setting == "default_model_filename") {
      if (fs::path(value).has_parent_path() || value == "..") {
        fail(ErrorKind::InvalidArgument, "default_model_filename is {}, which leaves its folder", quote(value));
      }
      if (!value.empty()) config.filename = value;
    } else if (!(setting == "name" && value == name) && std::ranges::count(config.ignored, setting) == 0) {
      config.ignored.emplace_back(setting);
    }
  }
  return config;
}

std::vector<fs::path> children_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> children = list_folder(folder, error);
  std::erase_if(children, [](const fs::path& child) { return child.filename().string().starts_with('.'); });
  std::ranges::sort(children);
  return children;
}

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

std::string stamp_of(const fs::path& file) {
  std::error_code vanished;
  return text("{}:{}", fs::file_size(file, vanished), fs::last_write_time(file, vanished).time_since_epoch().count());
}

Source source_of_file(const fs::path& file) {
  return {.name = file.stem().string(), .version = "1", .file = file, .stamp = stamp_of(file)};
}

// False if the folder is not a model's.
bool add_model_folder(const fs::path& folder, Listing& listing) {
  Source source{.name = folder.filename().string()};
  if (const fs::path path = folder / "config.pbtxt"; is_file(path)) {
    try {
      const FileBytes file = map_file(path);
      source.config = parse_config({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()}, source.name);
    } catch (const Error& error) {
      source.problem = text("config.pbtxt: {}", error.what());
    }
  }
  bool has_versions = false;
  int64_t highest = -1;
  for (const fs::path& child : children_of(folder)) {
    const std::optional<int64_t> version = parse_count<int64_t>(child.filename().string());
    if (!version) continue;
    has_versions = true;
    // Triton keeps a model with external data in a folder of the file's name.
    for (const fs::path& file : {child / source.config.filename, child / source.config.filename / "model.onnx"}) {
      if (*version <= highest || !is_file(file)) continue;
      highest = *version;
      source.file = file;
    }
  }
  if (highest < 0) {
    if (has_versions) listing.skipped.push_back(folder);
    return false;
  }
  source.version = std::to_string(highest);
  source.stamp = join(children_of(source.file.parent_path()), " ", stamp_of);
  listing.sources.push_back(std::move(source));
  return true;
}

void add_path(const fs::path& path, Listing& listing) {
  if (is_file(path)) return listing.sources.push_back(source_of_file(path));
  std::error_code error;
  list_folder(path, error);
  if (error) {
    fail(ErrorKind::File, "cannot read {}: {}", quote(path.string()), error.message());
  }
  const fs::path whole = fs::absolute(path).lexically_normal();
  if (add_model_folder(whole.has_filename() ? whole : whole.parent_path(), listing)) return;
  for (const fs::path& child : children_of(path)) {
    if (!is_file(child)) {
      add_model_folder(child, listing);
    } else if (child.extension() == ".onnx") {
      listing.sources.push_back(source_of_file(child));
    }
  }
}

}  // namespace

Listing list_sources(const std::vector<std::string>& paths) {
  Listing listing;
  for (const std::string& path : paths) add_path(path, listing);
  std::vector<Source>& sources = listing.sources;
  std::ranges::sort(sources, {}, &Source::name);
  if (const auto twin = std::ranges::adjacent_find(sources, {}, &Source::name); twin != sources.end()) {
    fail(ErrorKind::InvalidArgument, "{} and {} would both be served as {}; give each a name of its own",
         quote(twin[0].file.string()), quote(twin[1].file.string()), quote(twin->name));
  }
  for (Source& source : sources) {
    if (!is_utf8(source.name)) source.problem = "its name is not UTF-8";
  }
  return listing;
}

}  // namespace lw::server
