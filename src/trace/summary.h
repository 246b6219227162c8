// What limits a device, as a timeline shows it.
#pragma once

#include <array>

#include "trace/recording.h"

namespace lw::trace {

enum class Limit : uint8_t { Compute, Callers, Copies, Fallback, Budget, Host };

const char* name_of(Limit limit);

struct Figures {
  double seconds = 0;

  // Shares of that time, which add up to 1. A moment counts for the first of them that goes on in it.
  double busy = 0;
  double fallback = 0;
  double copies = 0;
  double host = 0;  // a request is under way in some other way
  double idle = 0;

  double short_of_memory = 0;  // the share in which the budget held work back, busy or not
  double sparse = 0;           // that in which all batches had room for twice their rows

  double running = 0;  // requests, on average
  double queued = 0;
  size_t batches = 0;
  size_t requests = 0;
  size_t enqueued = 0;

  Limit limit = Limit::Compute;
};

struct Summary {
  std::string device;
  Time start;
  Figures figures;
  std::string costliest_fallback;

  // Where the time went; then the main limit, and what to do about it.
  std::array<std::string, 2> lines() const;
};

// One for each device that was given work.
std::vector<Summary> summarise(const Timeline& timeline);

}  // namespace lw::trace
