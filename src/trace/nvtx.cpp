#include "trace/nvtx.h"

#include <nvtx3/nvToolsExt.h>

#include "base/os.h"
#include "trace/span.h"

namespace lw::trace {
namespace {

nvtxDomainHandle_t nvtx_domain() {
  static nvtxDomainRegistration* const domain = nvtxDomainCreateA("Laneway");
  return domain;
}

}  // namespace

bool has_nvtx_tool() {
  static const bool has_tool = [] {
    // A tool that knows no domains gives no handle.
    const bool is_attached = nvtx_domain() != nullptr || environment("NVTX_INJECTION64_PATH");
    if (is_attached) ++listeners;
    return is_attached;
  }();
  return has_tool;
}

void NvtxRange::begin(const char* label, bool may_end_on_another_thread) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = label;
  state_ = may_end_on_another_thread ? State::Started : State::Pushed;
  if (state_ == State::Started) {
    id_ = nvtxDomainRangeStartEx(nvtx_domain(), &attributes);
  } else {
    nvtxDomainRangePushEx(nvtx_domain(), &attributes);
  }
}

void NvtxRange::end() const {
  if (state_ == State::Started) nvtxDomainRangeEnd(nvtx_domain(), id_);
  if (state_ == State::Pushed) nvtxDomainRangePop(nvtx_domain());
}

}  // namespace lw::trace
