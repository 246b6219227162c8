#include <algorithm>

#include "codegen/emitter.h"

namespace lw::codegen {

Source generate_fused(const plan::Plan& plan, const plan::Kernel& kernel, FusedRole role, int width,
                      std::initializer_list<plan::BufferId> factors) {
  Emitter emitter(plan, kernel, {plan::kColumn, width}, true);
  if (std::ranges::any_of(factors, [&](plan::BufferId id) { return plan.buffers[id].may_hide_overflow; }))
    emitter.inspect_accumulator();
  const ir::Body& body = emitter.kernel().body;
  const std::vector<bool> is_late =
      depends_on(body, [](const ir::Instruction& in) { return in.op == ir::Op::Accumulator; });

  std::string members;
  std::string load;
  std::string finish;
  for (int id = 0; id < body.size(); ++id) {
    (is_late[id] ? finish : members) += emitter.declaration(id);
    (is_late[id] ? finish : load) += emitter.statement(id);
    finish += emitter.inspection(id);
  }
  finish += role == FusedRole::Score ? text("accumulators[0] = {};\n", emitter.result()) : emitter.store_result();
  // A block of a GEMV stores only a few values.
  const std::string watch = role == FusedRole::GemvEpilogue ? emitter.watch(128) : emitter.watch();
  return emitter.finish(text("struct Fused {{\nstatic constexpr u32 kWidth = {};\n{}"
                             "LW_DEVICE void load(const Args& a, u32 i0, u32 i1) {{\n{}}}\n"
                             "template <typename Sum>\nLW_DEVICE void finish(const Args& a, u32 i0, u32 i1, Sum* "
                             "accumulators) {{\n{}}}\n}};\n",
                             width, members, load, watch + finish),
                        "scalar.cuh");
}

}  // namespace lw::codegen
