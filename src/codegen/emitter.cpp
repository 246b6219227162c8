#include "codegen/emitter.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lw::codegen {
namespace {

using ir::Expr;
using ir::Op;

constexpr int kLane = 2;

std::string combiner(const ir::Instruction& in) {
  return text("[]({0} x, {0} y) {{ return op_{1}(x, y); }}", register_type(in.type),
              name_of(static_cast<Op>(in.target)));
}

plan::Kernel split_into_lanes(const plan::Kernel& kernel, Lanes lanes) {
  ir::Dims extents{kernel.rows, kernel.columns};
  extents[lanes.variable] = floor_div(extents[lanes.variable], lanes.count);
  ir::Dims index{Expr::variable(plan::kRow, extents[0]), Expr::variable(plan::kColumn, extents[1])};
  if (lanes.count > 1) index[lanes.variable] = index[lanes.variable] * lanes.count + Expr::variable(kLane, lanes.count);
  return kernel.reindexed(extents[0], extents[1], index);
}

bool is_only_added_to_one(const ir::Body& body, const ir::Instruction& term) {
  const auto id = static_cast<int>(&term - body.instructions.data());
  const auto is_one = [&](int arg) { return body[arg].op == Op::Constant && body[arg].constant.real == 1; };
  return id + 1 < body.size() && std::ranges::all_of(body.instructions, [&](const ir::Instruction& in) {
           return std::ranges::count(in.args, id) == 0 || (in.op == Op::Add && std::ranges::any_of(in.args, is_one));
         });
}

bool stores_few_digits(const plan::Plan& plan, const plan::Kernel& kernel) {
  const bool quantises = kernel.has(Op::Accumulator) && (kernel.has(Op::Round) || kernel.has(Op::ToFloat8));
  const auto is_short = [&](plan::BufferId id) {
    return is_half(plan.buffers[id].dtype) || (quantises && ir::is_byte(plan.buffers[id].dtype));
  };
  return is_short(kernel.output) &&
         std::ranges::all_of(kernel.reads, [&](plan::BufferId id) { return !kernel.stores_to(id) || is_short(id); });
}

bool casts_to_bytes(const ir::Body& body, const ir::Instruction& in) {
  return in.op == Op::Cast && ir::is_byte(in.type) && body[in.args[0]].type == DType::Float32;
}

bool is_zero_point(const ir::Body& body, const ir::Instruction& in) {
  if (in.op == Op::Cast) return ir::is_byte(body[in.args[0]].type);
  return in.op == Op::Constant && std::abs(in.constant.real) < 256 && in.constant.real == std::rint(in.constant.real);
}

std::vector<Expr> counts_of(const plan::Plan& plan, const plan::Kernel& kernel) {
  std::vector<Expr> counts{kernel.columns, kernel.rows, plan.buffers[kernel.output].count};
  for (const plan::BufferId read : kernel.reads) counts.push_back(plan.buffers[read].count);
  return counts;
}

}  // namespace

Emitter::Emitter(const plan::Plan& plan, const plan::Kernel& kernel, Lanes lanes, bool lifts_factors)
    : plan_(plan),
      lanes_(lanes),
      kernel_(split_into_lanes(kernel, lanes)),
      indices_(counts_of(plan, kernel), lifts_factors, [this](const ir::Atom& leaf) -> std::string {
        if (leaf.kind == ir::AtomKind::Data) return name(leaf.id);
        return leaf.id == kLane ? "l" : text("i{}", leaf.id);
      }) {
  const bool lanes_are_rows = lanes.variable == plan::kRow;
  const auto has_lane = [&](const ir::Instruction& in) {
    return in.uses_variable(kLane) || (lanes.count > 1 && (in.op == Op::Accumulator || in.op == Op::Scan));
  };
  per_lane_ = depends_on(kernel_.body, has_lane, lanes_are_rows);
  per_column_ = kernel_.column_values();
  for (int id = 0; id < kernel_.body.size(); ++id)
    per_column_[id] = per_column_[id] || (per_lane_[id] && !lanes_are_rows);

  // Each quantised layer has scales and zero points of its own. As arguments, they let layers share a kernel.
  const bool is_quantised = std::ranges::any_of(kernel_.body.instructions, [](const ir::Instruction& in) {
    return ir::is_byte(in.type) || (in.op == Op::Accumulator && !is_float(in.type));
  });
  for (const ir::Instruction& in : kernel_.body.instructions) {
    std::string& constant = constants_.emplace_back();
    if (in.op != Op::Constant) continue;
    if (is_quantised && in.type == DType::Float32) {
      const auto bits = std::bit_cast<uint32_t>(static_cast<float>(in.constant.real));
      constant = text("bits_as<float>(u32({}))", indices_.argument(bits));
    } else if (is_quantised && in.type == DType::Int32) {
      constant = text("i32({})", indices_.argument(in.constant.integer));
    } else {
      constant = literal(in.constant, in.type);
    }
  }
}

std::string Emitter::slot(int id) const { return text("t{}{}", id, kept_columns_ > 0 && per_column_[id] ? "[u]" : ""); }

std::string Emitter::name(int id) const {
  if (kernel_.body[id].op == Op::Constant) return constants_[id];
  return per_lane_[id] ? slot(id) + "[l]" : slot(id);
}

std::string Emitter::for_lanes(bool has_lanes, const std::string& statement) const {
  return has_lanes ? text("LW_FOR(l, {}) {};\n", lanes_.count, statement) : statement + ";\n";
}

std::string Emitter::declaration(int id) const {
  const ir::Instruction& in = kernel_.body[id];
  if (in.op == Op::Constant) return {};
  return text("{} t{}{}{};\n", in.op == Op::CheckedIndex ? "i32" : register_type(in.type), id,
              kept_columns_ > 0 && per_column_[id] ? text("[{}]", kept_columns_) : "",
              per_lane_[id] ? text("[{}]", lanes_.count) : "");
}

// Where the lanes read or write neighbouring elements from an aligned start, that start.
std::optional<Expr> Emitter::vector_start(const Expr& position) const {
  const Expr start = position - Expr::variable(kLane, lanes_.count);
  const bool differs_by_lane = start.contains([&](const ir::Atom& atom) {
    return atom.kind == ir::AtomKind::Data ? per_lane_[atom.id]
                                           : atom.kind == ir::AtomKind::Variable && atom.id == kLane;
  });
  const bool fits_a_vector = std::has_single_bit(static_cast<unsigned>(lanes_.count));
  return fits_a_vector && !differs_by_lane && exact_div(start, lanes_.count) ? std::optional(start) : std::nullopt;
}

// Instruction `id`, on its way to a byte. Dividing as it is written would take longer than most GEMMs of bytes do.
std::string Emitter::quotient_of(int id, bool is_for_integer) {
  const ir::Body& body = kernel_.body;
  const ir::Instruction& in = body[id];
  const double scale = in.op == Op::Div && body[in.args[1]].op == Op::Constant ? body[in.args[1]].constant.real : 0;
  // No file defines the last bit of a sum of products.
  const bool is_of_products = depends_on(body, [](const ir::Instruction& x) { return x.op == Op::Accumulator; })[id];
  if (in.type != DType::Float32 || !(scale > 0x1p-60 && scale < 0x1p60) || !(is_of_products || is_for_integer))
    return name(id);
  const std::string reciprocal =
      text("bits_as<float>(u32({}))", indices_.argument(std::bit_cast<uint32_t>(1 / static_cast<float>(scale))));
  return is_of_products ? text("{} * {}", name(in.args[0]), reciprocal)
                        : text("quotient_by({}, {}, {})", name(in.args[0]), name(in.args[1]), reciprocal);
}

// What a cast to bytes takes.
std::string Emitter::steps_of(const ir::Instruction& cast) {
  const ir::Body& body = kernel_.body;
  const ir::Instruction& sum = body[cast.args[0]];
  if (sum.op != Op::Add || body[sum.args[0]].op != Op::Round || !is_zero_point(body, body[sum.args[1]]))
    return name(cast.args[0]);
  return text("steps_from({}, {})", quotient_of(body[sum.args[0]].args[0], true), name(sum.args[1]));
}

std::string Emitter::expression(const ir::Instruction& in) {
  const auto arg = [&](size_t i) { return name(in.args[i]); };
  const std::string_view type = register_type(in.type);
  switch (in.op) {
    case Op::Index: return text("{}({})", type, indices_.value(in.index[0]));
    case Op::Load: {
      const std::string element = text("{}(widen(a.p{}[{}]))", type, in.target, indices_.position(in.index[0]));
      return in.args.empty() ? element : text("{} ? {} : {}(0)", arg(0), element, type);
    }
    case Op::CheckedIndex: {
      const std::string extent = indices_.argument(in.index[0]);
      const std::string is_needed = in.args.size() > 1 ? arg(1) : "true";
      return text("checked_index({}, {}, {}, {}, a.status)", arg(0), extent, in.target < 0 ? "false" : is_needed,
                  indices_.argument(in.target));
    }
    case Op::Cast:
      return text("{}<{}>({})", is_half(in.type) ? "round_to" : "cast", is_half(in.type) ? stored_type(in.type) : type,
                  casts_to_bytes(kernel_.body, in) ? steps_of(in) : arg(0));
    case Op::ToFloat8: return text("op_to_float8({})", quotient_of(in.args[0], false));
    case Op::Select: return text("{} ? {} : {}", arg(0), arg(1), arg(2));
    case Op::Accumulator: {
      const std::string_view lane = lanes_.count > 1 ? "l" : "0";
      return in.target == 0 ? text("accumulators[{}]", lane)
                            : text("accumulators[2 * {} + {}]", lane, in.target - ir::kFirstOfPair);
    }
    case Op::Unmasked: return "kIsUnmasked";
    case Op::Store: return arg(1);
    default:
      if ((in.op == Op::Erf || in.op == Op::Tanh) && in.type != DType::Float64 && stores_few_digits(plan_, kernel_))
        return text("short_{}({})", name_of(in.op), arg(0));
      if (in.op == Op::Erf && in.type != DType::Float64 && is_only_added_to_one(kernel_.body, in))
        return text("erf_beside_one({})", arg(0));
      return text("op_{}({})", name_of(in.op), join(in.args, ", ", [&](int id) { return name(id); }));
  }
}

// Of a load that all lanes make as one.
std::optional<Expr> Emitter::vector_load_start(int id) const {
  const ir::Instruction& in = kernel_.body[id];
  const bool is_for_all_lanes = in.op == Op::Load && per_lane_[id] && (in.args.empty() || !per_lane_[in.args[0]]);
  return is_for_all_lanes ? vector_start(in.index[0]) : std::nullopt;
}

std::string Emitter::load_arguments(const ir::Instruction& load, const Expr& start) {
  return text("a.p{} + {}, {}", load.target, indices_.position(start), load.args.empty() ? "true" : name(load.args[0]));
}

std::optional<Emitter::Fetch> Emitter::fetch(int id) {
  const ir::Instruction& in = kernel_.body[id];
  const DType type = plan_.buffers[kernel_.reads[in.target]].dtype;
  const std::optional<Expr> start = vector_load_start(id);
  if (!start || size_of(type) * lanes_.count < 4) return std::nullopt;
  return Fetch{text("f{}", id), text("Fetched<{}, {}> f{};\n", stored_type(type), lanes_.count, id),
               text("f{}.fetch({});\n", id, load_arguments(in, *start)), text("f{}.unpack({});\n", id, slot(id)),
               text("a.p{} + {}", in.target, indices_.position(*start))};
}

bool Emitter::streams(int id) const {
  const ir::Instruction& in = kernel_.body[id];
  return dependencies_of(in).empty() && in.uses_variable(plan::kRow) &&
         plan_.buffers[kernel_.reads[in.target]].count == plan_.buffers[kernel_.output].count;
}

std::string Emitter::statement(int id) {
  const ir::Instruction& in = kernel_.body[id];
  if (in.op == Op::Constant) return {};
  if (in.op == Op::Reduce) return accumulation(id);
  if (in.op == Op::Scan) {
    const bool is_run = per_lane_[id] && lanes_.variable == plan::kColumn;
    return for_lanes(per_lane_[id], text("{} = {}", name(id), name(in.args[0]))) +
           for_lanes(has_total_for_each_lane(id), text("team.scan<{}>({}, {}, {})", is_run ? lanes_.count : 1,
                                                       is_run ? slot(id) : "&" + name(id), total(id), combiner(in)));
  }
  if (const std::optional<Expr> start = vector_load_start(id))
    return text("lw::load({}, {});\n", slot(id), load_arguments(in, *start));
  const std::string stored = in.op == Op::Store ? store(kernel_.reads[in.target], text("a.p{}", in.target), in.index[0],
                                                        in.args[0], name(in.args[0]))
                                                : "";
  return stored + for_lanes(per_lane_[id], text("{} = {}", name(id), expression(in)));
}

std::string Emitter::total(int id) const {
  if (kernel_.body[id].op == Op::Reduce) return name(id);
  return has_total_for_each_lane(id) ? "carry[l]" : "carry[0]";
}

std::string Emitter::start_reduction(int id) const {
  const ir::Instruction& in = kernel_.body[id];
  const std::string identity = literal(identity_of(static_cast<Op>(in.target), in.type), in.type);
  return (in.op == Op::Scan ? text("{} carry[{}];\n", register_type(in.type), lanes_.count) : "") +
         for_lanes(has_total_for_each_lane(id), text("{} = {}", total(id), identity));
}

std::string Emitter::accumulation(int id) const {
  const ir::Instruction& in = kernel_.body[id];
  const bool has_lanes = per_lane_[id] || (lanes_.variable == plan::kColumn && lanes_.count > 1);
  return for_lanes(has_lanes,
                   text("{0} = op_{1}({0}, {2})", total(id), name_of(static_cast<Op>(in.target)), name(in.args[0])));
}

std::string Emitter::finish_reduction(int id) const {
  return for_lanes(has_total_for_each_lane(id),
                   text("{0} = team.reduce({0}, {1})", total(id), combiner(kernel_.body[id])));
}

std::string Emitter::partial(int id, int number, std::string_view slice) const {
  return text("slice.partial<{}, {}>({}, {}, {})", register_type(kernel_.body[id].type),
              lanes_.variable == plan::kRow ? lanes_.count : 1, number, slice, has_total_for_each_lane(id) ? "l" : "0");
}

std::string Emitter::add_partial(int id, int number) const {
  return for_lanes(has_total_for_each_lane(id),
                   text("{0} = op_{1}({0}, {2})", total(id), name_of(static_cast<Op>(kernel_.body[id].target)),
                        partial(id, number, "j")));
}

std::string Emitter::keep_partial(int id, int number) const {
  return for_lanes(has_total_for_each_lane(id), text("{} = {}", partial(id, number, "slice.number"), total(id)));
}

std::string_view Emitter::result_type() const { return register_type(kernel_.body.result().type); }

std::string Emitter::inspection(int id) {
  const ir::Instruction& in = kernel_.body[id];
  const bool may_hide_overflow = in.op == Op::Load ? plan_.buffers[kernel_.reads[in.target]].may_hide_overflow
                                                   : in.op == Op::Accumulator && inspects_accumulator_;
  has_watch_ = has_watch_ || may_hide_overflow;
  return may_hide_overflow ? for_lanes(per_lane_[id], text("watch.inspect({})", name(id))) : std::string();
}

std::string Emitter::watch_type(int sampled_blocks) const {
  return needs_watch() ? text("OverflowWatch<{}>", sampled_blocks) : "NoWatch";
}

std::string Emitter::watch() const { return needs_watch() ? watch_type() + " watch(a);\n" : ""; }

std::string Emitter::watched(const plan::Buffer& output, const std::string& value) {
  const bool may_be_void = plan_.may_overflow && output.kind == plan::BufferKind::Output && is_float(output.dtype);
  if (!output.may_overflow() && !may_be_void) return value;
  has_watch_ = true;
  return text("watch.{}({})", may_be_void ? "unless_overflowed" : "narrowing", value);
}

std::string Emitter::store_result(const std::string& value) {
  return store(kernel_.output, "a.output", kernel_.position, kernel_.body.size() - 1, value);
}

// `value` stands for instruction `id`.
std::string Emitter::store(plan::BufferId buffer, std::string_view pointer, const Expr& position, int id,
                           const std::string& value) {
  const plan::Buffer& output = plan_.buffers[buffer];
  const bool has_lanes = position.uses_variable(kLane);
  if (const std::optional<Expr> start = has_lanes ? vector_start(position) : std::nullopt) {
    const ir::Instruction* made = &kernel_.body[id];
    while (made->op == Op::Store) made = &kernel_.body[made->args[1]];
    if (value == name(id) && casts_to_bytes(kernel_.body, *made)) {
      return text("{{\nfloat results[{}];\n{}store_as_bytes({} + {}, results);\n}}\n", lanes_.count,
                  for_lanes(true, "results[l] = " + steps_of(*made)), pointer, indices_.position(*start));
    }
    return text("{{\n{} results[{}];\n{}lw::store<{}>({} + {}, results);\n}}\n", register_type(kernel_.body[id].type),
                lanes_.count, for_lanes(true, "results[l] = " + watched(output, value)), output.narrowed, pointer,
                indices_.position(*start));
  }
  return for_lanes(has_lanes, text("{}[{}] = narrow<{}, {}>({})", pointer, indices_.position(position),
                                   stored_type(output.dtype), output.narrowed, watched(output, value)));
}

Source Emitter::finish(const std::string& code, std::string_view header, std::string_view arguments) const {
  Source source{text("#include \"{}\"\n{}using namespace lw;\n\nstruct {} {{\n", header,
                     needs_watch() ? "#include \"overflow.cuh\"\n" : "", arguments),
                {kernel_.reads, indices_.arguments()}};
  for (size_t i = 0; i < kernel_.reads.size(); ++i) {
    source.text += text("{}{}* p{};\n", kernel_.stores_to(kernel_.reads[i]) ? "" : "const ",
                        stored_type(plan_.buffers[kernel_.reads[i]].dtype), i);
  }
  source.arguments.buffers.push_back(kernel_.output);
  if (kernel_.scratch) source.arguments.buffers.push_back(*kernel_.scratch);
  source.text += text("{}* output;\n{}lw::Status* status;\n", stored_type(plan_.buffers[kernel_.output].dtype),
                      kernel_.scratch ? "u64* partials;\n" : "");
  for (size_t i = 0; i < indices_.arguments().size(); ++i) source.text += text("i64 s{};\n", i);
  if (needs_watch()) {
    source.text += "i64 range_slot;\n";
    source.arguments.range_slot = plan_.buffers[kernel_.output].range_slot;
  }
  source.text += "};\n\n" + code;
  return source;
}

}  // namespace lw::codegen
