#include "segments/context.h"

#include "base/log.h"
#include "ort/library.h"

namespace lw::segments {

const ort::Library& Context::library() const {
  if (library_ == nullptr)
    library_ = engine.ort_library.empty() ? &ort::Library::find() : &ort::Library::open(engine.ort_library);
  return *library_;
}

void Context::accept(const onnx::Refusals& refusals) {
  if (refusals.is_empty()) return;
  const std::string lines = join(refusals.lines(), "\n  ");
  if (!falls_back_)
    fail(ErrorKind::Unsupported, "the engine cannot run {}, and fallback to ONNX Runtime is off:\n  {}", model.name,
         lines);
  try {
    library();
  } catch (const Error& error) {
    fail(ErrorKind::Unsupported, "{} needs ONNX Runtime for what the engine cannot run:\n  {}\n{}", model.name, lines,
         error.what());
  }
  const std::lock_guard lock(mutex_);
  for (const std::string& name : refusals.operators()) {
    if (operators_.insert(name).second) unannounced_.push_back(name);
  }
}

std::vector<std::string> Context::operators() {
  const std::lock_guard lock(mutex_);
  return {operators_.begin(), operators_.end()};
}

void Context::announce() {
  const std::lock_guard lock(mutex_);
  if (unannounced_.empty()) return;
  log(LogLevel::Notice, text("{}: these operators fall back to ONNX Runtime on the CPU: {}; `laneway inspect` says why",
                             model.name, join(unannounced_)));
  unannounced_.clear();
}

}  // namespace lw::segments
