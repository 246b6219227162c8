#pragma once

#include <memory>

#include "device/planned_executable.h"
#include "plan/interpreter.h"
#include "reference/routines.h"

namespace lw::reference {

// Runs the engine's plans with plain loops on the host. With `emulates_tf32`, it rounds operands where a GPU would.
std::shared_ptr<Device> open_device(size_t memory_budget = 0, bool emulates_tf32 = false);

// What runs a plan's fused kernels. Tests put the generated source, compiled for the host, in the interpreter's place.
struct KernelRunner {
  std::function<decltype(plan::interpret)> run = plan::interpret;
  std::function<decltype(plan::interpret_score)> score = plan::interpret_score;
  std::function<decltype(run_routine)> routine = run_routine;
};

// With `check_memory`, each buffer has an allocation of its own, filled with NaN, where an arena would hide overruns.
std::shared_ptr<const PlannedExecutable> prepare(plan::Plan plan, bool check_memory, KernelRunner kernels = {});

}  // namespace lw::reference
