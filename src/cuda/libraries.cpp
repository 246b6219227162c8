#include "cuda/libraries.h"

#include <set>

#include "base/log.h"

namespace lw::cuda {

std::vector<Candidate> unless_missing(std::string_view library, const std::function<std::vector<Candidate>()>& find) {
  try {
    return find();
  } catch (const Error& error) {
    static std::mutex mutex;
    static auto& reported = *new std::set<std::string_view>;
    const std::lock_guard lock(mutex);
    const bool is_news = error.kind() == ErrorKind::DeviceUnavailable && reported.insert(library).second;
    log(is_news ? LogLevel::Notice : LogLevel::Debug, text("tuning with Laneway's own kernels only: {}", error.what()));
    return {};
  }
}

}  // namespace lw::cuda
