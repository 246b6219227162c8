// One thread for the whole process, which tunes. It starts with the first job, and sleeps when there is none.
#pragma once

#include <functional>

namespace lw::cuda::background {

// The job is given a function that says when to give up. Its exceptions are logged.
using Job = std::function<void(const std::function<bool()>& should_stop)>;
void post(const void* owner, Job job);

// Drops the owner's jobs; one that is running is stopped and waited for.
void cancel(const void* owner);

// Whether a job is running or waiting.
bool is_busy();

}  // namespace lw::cuda::background
