#include "codegen/fused_source.h"

#include <algorithm>

#include "codegen/emitter.h"

namespace lw::codegen {
namespace {

using ir::Op;

struct Parts {
  std::string members;
  std::string early;
  std::string late;
  std::string prefetches;
  std::string sharing;  // of what is the same in every row
  bool loads_by_row = false;
};

// Loads come early, with what their addresses need. Any use of their values would wait for them there.
Parts split_at_products(Emitter& emitter) {
  const ir::Body& body = emitter.kernel().body;
  const std::vector<bool> needs_products =
      depends_on(body, [](const ir::Instruction& in) { return in.op == Op::Accumulator; });
  std::vector<bool> is_early(body.size());
  std::vector<bool> is_used_early(body.size());
  for (int id = body.size() - 1; id >= 0; --id) {
    is_early[id] = is_used_early[id] || (body[id].op == Op::Load && !needs_products[id]);
    for (const int used : dependencies_of(body[id]))
      is_used_early[used] = is_used_early[used] || is_early[id] || body[id].op == Op::Unmasked;
  }
  Parts parts;
  for (int id = 0; id < body.size(); ++id) {
    parts.loads_by_row = parts.loads_by_row || (is_early[id] && body[id].uses_variable(plan::kRow));
    if (const auto fetch = is_early[id] && !is_used_early[id] ? emitter.fetch(id) : std::nullopt) {
      parts.members += fetch->declaration;
      parts.early += fetch->statement;
      if (dependencies_of(body[id]).empty() && !body[id].uses_variable(plan::kRow))
        parts.sharing += text("{0} = other.{0};\n", fetch->name);
      if (emitter.streams(id)) parts.prefetches += text("prefetch_line({});\n", fetch->address);
      parts.late += emitter.declaration(id) + fetch->unpacking;
    } else {
      (is_early[id] ? parts.members : parts.late) += emitter.declaration(id);
      (is_early[id] ? parts.early : parts.late) += emitter.statement(id);
    }
    parts.late += emitter.inspection(id);
  }
  return parts;
}

bool may_hide_overflow(const plan::Plan& plan, const plan::View& left, const plan::View& right) {
  return plan.buffers[left.buffer].may_hide_overflow || plan.buffers[right.buffer].may_hide_overflow;
}

Source finish(const Emitter& emitter, const Parts& parts, const std::string& rest) {
  return emitter.finish(text("struct Fused {{\n{}LW_DEVICE void load(const Args& a, u32 i0, u32 i1) {{\n{}}}\n{}}};\n",
                             parts.members, parts.early, rest),
                        "scalar.cuh");
}

}  // namespace

Source generate_epilogue(const plan::Plan& plan, const plan::Gemm& gemm, int width, int sampled_blocks) {
  Emitter emitter(plan, gemm.epilogue, {plan::kColumn, width / gemm.epilogue.sums_for_a_result}, true);
  if (may_hide_overflow(plan, gemm.left, gemm.right)) emitter.inspect_accumulator();
  Parts parts = split_at_products(emitter);
  parts.late += emitter.store_result();
  return finish(
      emitter, parts,
      text("static constexpr u32 kWidth = {};\nstatic constexpr bool kLoadsByRow = {};\nusing Watch = {};\n"
           "static LW_DEVICE void prefetch(const Args& a, u32 i0, u32 i1) {{\n{}}}\n"
           "LW_DEVICE void share_columns(const Fused& other) {{\n{}}}\ntemplate <typename Sum>\n"
           "LW_DEVICE void finish(const Args& a, Watch& watch, u32 i0, u32 i1, const Sum* accumulators) {{\n{}}}\n",
           width, parts.loads_by_row, emitter.watch_type(sampled_blocks), parts.prefetches, parts.sharing, parts.late));
}

Source generate_score(const plan::Plan& plan, const plan::Attention& attention) {
  Emitter emitter(plan, attention.score, {}, true);
  const Parts parts = split_at_products(emitter);
  const bool inspects_products = may_hide_overflow(plan, attention.queries, attention.keys);
  if (inspects_products) emitter.inspect_accumulator();
  const ir::Body& body = emitter.kernel().body;
  const auto mask = std::ranges::find(body.instructions, Op::Unmasked, &ir::Instruction::op);
  const bool has_key_term = mask != body.instructions.end() && body[mask->args[1]].op != Op::Constant;
  return finish(
      emitter, parts,
      text("static constexpr float kScale = {:a}f;\nstatic constexpr bool kHasMask = {}, kHasKeyTerm = {}, "
           "kInspectsProducts = {};\n"
           "using Watch = {};\n"
           "LW_DEVICE i32 key_state(const Args& a) const {{ return {}; }}\ntemplate <bool kIsUnmasked>\n"
           "LW_DEVICE float of(const Args& a, Watch& watch, u32 i0, u32 i1, float product) {{\n"
           "const float accumulators[] = {{product}};\n{}return {};\n}}\n",
           attention.scale().value_or(0), attention.mask() != nullptr, has_key_term, inspects_products,
           emitter.watch_type(), has_key_term ? emitter.name(mask->args[1]) : "0", parts.late, emitter.result()));
}

}  // namespace lw::codegen
