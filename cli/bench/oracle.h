#pragma once

#include <laneway/laneway.hpp>
#include <map>
#include <string>
#include <vector>

#include "cli/bench/workload.h"

namespace lw::cli {

// Knows the right outputs of requests. It loads nothing until it is asked.
class Oracle {
 public:
  // It is the CPU provider of the job's ORT. Without one, it is the ORT that the cpu device would take or, if there is
  // none that runs the models, the reference device.
  Oracle(const Job& job, std::span<const Workload> workloads);

  // Loads the models unless it has.
  void prepare();

  const Tensors& outputs_of(RequestId request);

  // Empty until it is prepared.
  const std::string& name() const { return name_; }

  // The least error that swapping the outputs of two neighbours, among the requests it knows, would give.
  double separation() const;

 private:
  void load_on(const laneway::RuntimeOptions& where, std::string name);

  std::vector<std::string> paths_;
  std::string ort_library_;
  Metric metric_;
  std::span<const Workload> workloads_;
  std::string name_;
  std::vector<std::optional<laneway::Model>> models_;
  std::map<RequestId, Tensors> outputs_;
};

}  // namespace lw::cli
