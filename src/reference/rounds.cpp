#include "reference/rounds.h"

#include "device/stream.h"

namespace lw::reference {
namespace {

constexpr int64_t kRoundsBetweenPauses = 100;

void copy_whole(const Tensor& to, const Tensor& from) {
  if (to.count() > 0) Copy{to.data, from.data, to.bytes()}.on_host();
}

void move_entry(const Rounds::Sequence& sequence, int64_t round, const Tensor& port, bool is_input) {
  if (port.count() == 0) return;
  std::byte* const entry = sequence.start + round * sequence.step;
  const size_t width = port.bytes() / sequence.height;
  (is_input ? Copy{port.data, entry, width, sequence.height, width, sequence.pitch}
            : Copy{entry, port.data, width, sequence.height, sequence.pitch, width})
      .on_host();
}

}  // namespace

RoundsRun run_rounds(const Request& request, const Rounds& rounds, const std::function<void(Request&)>& run_once) {
  Request own{.outputs = std::vector<std::optional<Tensor>>(request.outputs.size())};
  for (const Tensor& input : request.inputs)
    copy_whole(own.inputs.emplace_back(Tensor::allocate(input.dtype, input.shape)), input);
  const auto output = [&](size_t port) { return own.outputs[port].value_or(Tensor()); };

  RoundsRun run{.end = rounds.first};
  while (true) {
    run_once(own);
    for (const Rounds::Sequence& sequence : rounds.stacked) move_entry(sequence, run.end, output(sequence.port), false);
    run.goes_on = !rounds.condition || *static_cast<const uint8_t*>(output(*rounds.condition).data) != 0;
    if (++run.end == rounds.end || !run.goes_on) break;
    if (rounds.should_stop && (run.end % kRoundsBetweenPauses == 0 || rounds.should_stop())) break;

    for (const auto& [from, to] : rounds.carried) copy_whole(own.inputs[to], output(from));
    for (const Rounds::Sequence& sequence : rounds.scanned)
      move_entry(sequence, run.end, own.inputs[sequence.port], true);
    if (rounds.counter) *static_cast<int64_t*>(own.inputs[*rounds.counter].data) = run.end;
  }
  for (size_t port = 0; port < request.outputs.size(); ++port) {
    if (const std::optional<Tensor>& wanted = request.outputs[port]) copy_whole(*wanted, output(port));
  }
  return run;
}

}  // namespace lw::reference
