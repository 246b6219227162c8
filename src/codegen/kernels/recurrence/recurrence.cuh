// ir::Recurrence, with all its steps in one launch. A team of blocks takes some sequences of one direction. Each block
// has some of the hidden units, and keeps their weights in shared memory if they fit. After each step, the blocks give
// each other the new state through the second-level cache, with the step's number in each word: a reader waits for the
// word itself, and so needs no barrier. Many sequences go through tensor cores.
//
// A step is so short that its index arithmetic counts. So the tuner's forms have their width and teams written in,
// which also lets a thread hold its weights in registers.
#pragma once

#include "block.cuh"
#if LW_LEVEL >= 80
#include "recurrence/tile_products.cuh"
#endif

namespace lw {

// As ir::Cell.
enum class Cell : u8 { Plain, Lstm, CoupledLstm, Gru, GruResetFirst };

// Config has the cell, whether it is packed, its three activations f, g and h, and `clipped`. With a kWidth above 0,
// its kTeams stand for the pass's, but for their count.
template <typename T, typename Config>
struct Recurrence {
  const T* projected;
  const T* initial;
  const i32* lengths;
  const T* weights;
  const T* vectors;
  T* output;
  u64* exchange;
  Status* status;
  i64 rows, steps, directions, first_reversed, width;

  static constexpr Cell kCell = Config::kCell;
  static constexpr bool kIsLstm = kCell == Cell::Lstm || kCell == Cell::CoupledLstm;
  static constexpr i32 kGates = kIsLstm ? 4 : kCell == Cell::Plain ? 1 : 3;
  static constexpr i32 kStates = kIsLstm ? 2 : 1;
  static constexpr i32 kWords = sizeof(T) / 4;

  static constexpr bool kIsPacked = Config::kIsPacked;

  LW_DEVICE i32 first_step_of(i32 row) const { return kIsPacked ? lengths[3 * row] : row * i32(steps); }
  LW_DEVICE i32 steps_of(i32 row) const { return kIsPacked ? lengths[3 * row + 1] : i32(steps); }
  LW_DEVICE i32 length_of(i32 row) const { return lengths[kIsPacked ? 3 * row + 2 : row]; }

  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block) const {
    if (pass.number == 0) {
      if (block.item() < pass.argument) exchange[block.item()] = 0;
    } else if constexpr (Config::kWidth > 0) {
      constexpr kernels::RecurrenceTeams kTeams = Config::kTeams;
      kernels::RecurrenceTeams teams = kTeams;
      teams.count = pass.teams.count;
      const Block known{block.number, block.thread, Config::kThreads};
      Member<kTeams.tile == 4 ? 4 : 1, (kTeams.tile > 4), kTeams.held>(*this, teams, known).run();
    } else if (pass.teams.tile == 1) {
      Member<1>(*this, pass.teams, block).run();
    } else if (pass.teams.tile == 4) {
      Member<4>(*this, pass.teams, block).run();
    } else if constexpr (kSame<T, float>) {
      Member<1, true>(*this, pass.teams, block).run();
    }
  }

  // One block. A group of neighbouring threads computes all the gates of one unit, for kTile sequences.
  template <i32 kTile, bool kHasTensorCores = false, i32 kHeld = 0>
  class Member {
   public:
    LW_DEVICE Member(const Recurrence& a, const kernels::RecurrenceTeams& teams, const Block& block)
        : a_(a),
          teams_(teams),
          block_(block),
          width_(Config::kWidth > 0 ? Config::kWidth : i32(a.width)),
          pitch_(teams.pitch),
          team_(block.number / teams.members),
          direction_(team_ % i32(a.directions)),
          first_unit_(block.number % teams.members * teams.units),
          units_(width_ % teams.units == 0 ? teams.units : op_min(teams.units, width_ - first_unit_)),
          seen_(static_cast<T*>(shared_memory())),
          own_(seen_ + 2 * teams.span * pitch_),
          kept_(own_ + (2 * teams.span * teams.units + 3) / 4 * 4) {}

    LW_DEVICE void run() {
      for (i32 i = block_.thread; teams_.keeps_weights != 0 && i < kGates * units_ * pitch_; i += block_.threads)
        kept_[i] = i % pitch_ < width_ ? weights_of(i / pitch_ / units_, i / pitch_ % units_)[i % pitch_] : 0;
      for (i32 i = block_.thread; i < 2 * teams_.span * pitch_; i += block_.threads) seen_[i] = 0;
      hold_weights();
      const i32 stride = teams_.count * teams_.span;
      for (first_row_ = team_ / i32(a_.directions) * teams_.span; first_row_ < a_.rows; first_row_ += stride) {
        load_initial_state();
        i32 steps = 0;
        for (i32 sequence = 0; sequence < (kIsPacked ? teams_.span : 1); ++sequence)
          steps = op_max(steps, a_.steps_of(row_of(sequence)));
        for (i32 done = 0; done < steps; ++done) {
          const i32 step = direction_ < a_.first_reversed ? done : steps - 1 - done;
          if constexpr (kCell == Cell::GruResetFirst) {
            advance<0, 2>(step, done > 0);
            advance<2, 1>(step, true);
          } else {
            advance<0, kGates>(step, done > 0);
          }
        }
        // No block may write a word again until all have read it.
        receive(steps > 0);
        store_final_state();
      }
    }

   private:
    LW_DEVICE const T* weights_of(i32 gate, i32 unit) const {
      return a_.weights + ((direction_ * kGates + gate) * width_ + first_unit_ + unit) * ((width_ + 3) / 4 * 4);
    }

    LW_DEVICE i32 count_items() const { return units_ * (teams_.span / kTile); }

    // Each group of threads then has one item at most.
    LW_DEVICE void hold_weights() {
      const i32 unit = op_min(block_.thread / teams_.group, count_items() - 1) % units_;
      LW_FOR(turn, kHeld) LW_FOR(g, kGates) LW_FOR(i, 4) {
        const i32 k = 4 * (block_.thread % teams_.group + turn * teams_.group) + i;
        held_[turn][g][i] = k < width_ ? weights_of(g, unit)[k] : 0;
      }
    }

    // Sequences past the last repeat it.
    LW_DEVICE i32 row_of(i32 sequence) const { return op_min(first_row_ + sequence, i32(a_.rows) - 1); }

    // The hidden state, and then an LSTM's cell or a GRU's update gate.
    LW_DEVICE T* own(i32 sequence, i32 unit) const { return own_ + 2 * (sequence * teams_.units + unit); }
    LW_DEVICE T* seen(u32 phase, i32 sequence) const { return seen_ + (phase % 2 * teams_.span + sequence) * pitch_; }

    LW_DEVICE volatile u64* words(u32 phase) const {
      return a_.exchange + (2 * team_ + phase % 2) * teams_.span * width_ * kWords;
    }

    LW_DEVICE void store(i32 sequence, i32 entry, i32 unit, T value) const {
      if (first_row_ + sequence >= a_.rows) return;
      a_.output[(entry * i32(a_.directions) + direction_) * width_ + first_unit_ + unit] = value;
    }

    LW_DEVICE void load_initial_state() const {
      block_.sync();
      for (i32 i = block_.thread; i < teams_.span * width_; i += block_.threads) {
        const i32 sequence = i / width_, unit = i % width_ - first_unit_;
        const T* state =
            a_.initial + (row_of(sequence) * i32(a_.directions) + direction_) * kStates * width_ + i % width_;
        seen(phase_, sequence)[i % width_] = state[0];
        if (unit < 0 || unit >= units_) continue;
        LW_FOR(part, kStates) own(sequence, unit)[part] = state[part * width_];
      }
    }

    LW_DEVICE void store_final_state() const {
      for (i32 i = block_.thread; i < teams_.span * units_; i += block_.threads) {
        const i32 sequence = i / units_, unit = i % units_;
        const i32 row = row_of(sequence), entry = (kIsPacked ? 1 : row + 1) * i32(a_.steps) + row * kStates;
        const bool has_steps = a_.length_of(row) > 0;
        LW_FOR(part, kStates) store(sequence, entry + part, unit, has_steps ? own(sequence, unit)[part] : T(0));
      }
    }

    LW_DEVICE void send(i32 sequence, i32 unit, T value) const {
      if (teams_.members == 1) {
        seen(phase_ + 1, sequence)[unit] = value;
        return;
      }
      const auto bits = bits_as<Pack<u32, kWords>>(value);
      volatile u64* const to = words(phase_ + 1) + (sequence * width_ + first_unit_ + unit) * kWords;
      LW_FOR(word, kWords) to[word] = u64(phase_ + 1) << 32 | bits.elements[word];
    }

    // A thread waits for one word before it asks for its others, since asking too early would crowd the cache.
    LW_DEVICE void receive(bool was_sent) const {
      constexpr i32 kInFlight = kHasTensorCores ? 16 : 4;
      const i32 line = width_ * kWords, count = was_sent && teams_.members > 1 ? teams_.span * line : 0;
      const i32 lines_on = block_.threads / line, words_on = block_.threads % line;
      i32 sequence = block_.thread / line, word = block_.thread % line;
      for (i32 first = block_.thread; first < count; first += kInFlight * block_.threads) {
        const volatile u64* const from = words(phase_) + first;
        const auto is_wanted = [&](i32 u) { return first + u * block_.threads < count; };
        u64 got[kInFlight];
        got[0] = *from;
        while (first == block_.thread && u32(got[0] >> 32) != phase_) got[0] = *from;
        LW_FOR(u, kInFlight - 1) got[u + 1] = is_wanted(u + 1) ? from[(u + 1) * block_.threads] : 0;
        LW_FOR(u, kInFlight) {
          if (!is_wanted(u)) break;
          while (u32(got[u] >> 32) != phase_) got[u] = from[u * block_.threads];
          reinterpret_cast<u32*>(seen(phase_, sequence))[word] = u32(got[u]);
          sequence += lines_on, word += words_on;
          if (word >= line) ++sequence, word -= line;
        }
      }
      block_.sync();
    }

    // Multiplies the state by kCount gates' weights, from kFirst on, and sends what comes of it.
    template <i32 kFirst, i32 kCount>
    LW_DEVICE void advance(i32 step, bool was_sent) {
      const i32 groups = block_.threads / teams_.group, lane = block_.thread % teams_.group;
      const i32 items = count_items(), share = teams_.group / kTile;
      for (i32 first = 0; first < (kHeld > 0 ? 1 : items); first += groups) {
        const i32 wanted = first + block_.thread / teams_.group, item = op_min(wanted, items - 1);
        const i32 unit = item % units_, tile = item / units_ * kTile, sequence = tile + lane / share;
        // These travel while the state does.
        const i32 row = row_of(sequence);
        const bool has_step = !kIsPacked || step < a_.steps_of(row);
        const i32 own_step = a_.first_step_of(row) + (has_step ? step : 0);
        const i32 entry = own_step * i32(a_.directions) + direction_;
        T inputs[kCount], extras[3];
        LW_FOR(g, kCount) inputs[g] = a_.projected[(entry * kGates + kFirst + g) * width_ + first_unit_ + unit];
        LW_FOR(g, 3) extras[g] = a_.vectors[(direction_ * 3 + g) * width_ + first_unit_ + unit];
        const bool is_within = step < a_.length_of(row);
        if (first == 0) receive(was_sent);

        T sums[kTile][kCount] = {};
        if constexpr (kHasTensorCores) {
#if LW_LEVEL >= 80
          const TileProducts products(kept_ + kGates * units_ * pitch_, kCount * units_, teams_.span, block_);
          if (first == 0)
            products.multiply<Config::kRounds>(kept_ + kFirst * units_ * pitch_, seen(phase_, 0), width_, pitch_);
          LW_FOR(g, kCount) sums[0][g] = products.at(g * units_ + unit, sequence);
#endif
        } else if (teams_.keeps_weights != 0) {
          multiply<kFirst>(sums, kept_ + (kFirst * units_ + unit) * pitch_, units_ * pitch_, tile, lane);
        } else {
          multiply<kFirst>(sums, weights_of(kFirst, unit), width_ * pitch_, tile, lane);
        }
        add_within_group(sums, lane);
        if (wanted != item || lane % share != 0) continue;
        T* const state = own(sequence, unit);
        if constexpr (kCell == Cell::GruResetFirst && kFirst == 0) {
          state[1] = Config::f(Config::clipped(inputs[0] + sums[0][0]));
          send(sequence, unit, Config::f(Config::clipped(inputs[1] + sums[0][1])) * state[0]);
        } else {
          if (is_within) update(state, inputs, sums[0], extras);
          send(sequence, unit, state[0]);
          if (has_step) store(sequence, own_step + (kIsPacked ? 0 : row * kStates), unit, is_within ? state[0] : T(0));
        }
      }
      ++phase_;
    }

    template <i32 kFirst, i32 kCount>
    LW_DEVICE void multiply(T (&sums)[kTile][kCount], const T* gates, i32 gate_stride, i32 tile, i32 lane) const {
      const T* const state = seen(phase_, tile);
      LW_FOR(turn, kHeld) LW_FOR(s, kTile) {
        const i32 k = 4 * (lane + turn * teams_.group);
        T h[4] = {};
        if (4 * (i32(turn) + 1) * teams_.group <= pitch_ || k < pitch_) load(h, state + s * pitch_ + k);
        LW_FOR(i, 4) LW_FOR(g, kCount) sums[s][g] += held_[turn][kFirst + g][i] * h[i];
      }
      LW_UNROLL_SOME for (i32 k = 4 * (lane + kHeld * teams_.group); k < pitch_; k += 4 * teams_.group) {
        T w[kCount][4], h[kTile][4];
        LW_FOR(g, kCount) load(w[g], gates + g * gate_stride + k);
        LW_FOR(s, kTile) load(h[s], state + s * pitch_ + k);
        LW_FOR(i, 4) LW_FOR(s, kTile) LW_FOR(g, kCount) sums[s][g] += w[g][i] * h[s][i];
      }
    }

    // Leaves in sums[0] the totals of the sequence that this thread's share of the group stands for.
    template <i32 kCount>
    LW_DEVICE void add_within_group([[maybe_unused]] T (&sums)[kTile][kCount], [[maybe_unused]] i32 lane) const {
#ifdef __CUDACC_RTC__
      i32 distance = teams_.group / 2;
      LW_UNROLL for (i32 half = kTile / 2; half > 0; half /= 2, distance /= 2) {
        const bool is_upper = (lane & distance) != 0;
        LW_FOR(s, half) LW_FOR(g, kCount) {
          const T lower = sums[s][g], upper = sums[s + half][g];
          sums[s][g] = (is_upper ? upper : lower) + __shfl_xor_sync(~0u, is_upper ? lower : upper, distance);
        }
      }
      for (; distance > 0; distance /= 2) LW_FOR(g, kCount) sums[0][g] += __shfl_xor_sync(~0u, sums[0][g], distance);
#endif
    }

    template <i32 kCount>
    static LW_DEVICE void update(T* state, const T (&x)[kCount], const T (&h)[kCount], const T (&extras)[3]) {
      const auto gate = [](T sum) { return Config::f(Config::clipped(sum)); };
      const auto candidate = [](T sum) { return Config::g(Config::clipped(sum)); };
      if constexpr (kCell == Cell::Plain) {
        state[0] = gate(x[0] + h[0]);
      } else if constexpr (kCell == Cell::GruResetFirst) {
        state[0] = (1 - state[1]) * candidate(x[0] + h[0]) + state[1] * state[0];
      } else if constexpr (kCell == Cell::Gru) {
        const T keep = gate(x[0] + h[0]);
        state[0] = (1 - keep) * candidate(x[2] + gate(x[1] + h[1]) * (h[2] + extras[2])) + keep * state[0];
      } else {
        const auto peep = [&](i32 which, T cell) { return extras[which] == 0 ? T(0) : extras[which] * cell; };
        const T admit = gate(x[0] + h[0] + peep(0, state[1]));
        const T keep = kCell == Cell::CoupledLstm ? 1 - admit : gate(x[2] + h[2] + peep(2, state[1]));
        const T cell = state[1] = keep * state[1] + admit * candidate(x[3] + h[3]);
        state[0] = gate(x[1] + h[1] + peep(1, cell)) * Config::h(cell);
      }
    }

    const Recurrence& a_;
    const kernels::RecurrenceTeams& teams_;
    const Block& block_;
    const i32 width_, pitch_, team_, direction_, first_unit_, units_;
    T* const seen_;  // the whole hidden state of this phase and of the next
    T* const own_;
    T* const kept_;
    T held_[kHeld > 0 ? kHeld : 1][kGates][4];
    i32 first_row_ = 0;
    u32 phase_ = 0;  // how many times the team has exchanged its state
  };
};

}  // namespace lw
