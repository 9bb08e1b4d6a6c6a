#include "tensorgrove/env/rollout.h"

#include "tensorgrove/env/fused_rollout.h"
#include "tensorgrove/env/recorder.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// Refuses an `out` whose entries have other shapes, into which a write would broadcast.
void check_fits(const TensorDict& out, const TensorDict& trajectory) {
  if (trajectory->is_lazy() || !same_shape(out.batch_size(), trajectory.batch_size())) return;
  for (const Item& item :
       items(trajectory, {.nested = true, .leaves_only = true, .is_leaf = [](const Value& value) {
                            return !value.is_nested() || value.is_lazy();
                          }})) {
    const Value place = out.get(item.path);
    if (place.is_tensor() && !same_shape(place.shape(), item.value.shape()))
      fail(ErrorKind::Runtime, "rollout: entry ", item.path, " has shape ", item.value.shape(),
           ", but ", place.shape(), " in `out`");
  }
}

}  // namespace

TensorDict rollout(Env& env, int64_t max_steps, const RolloutOptions& options) {
  if (max_steps < 1)
    fail(ErrorKind::Runtime, "rollout: max_steps must be at least 1, got ", max_steps);
  const std::vector<Path> flags =
      options.set_truncated ? truncation_keys("rollout", *env.specs().plan()) : std::vector<Path>();
  TensorDict trajectory = fused_rollout(env, max_steps, options);
  if (!trajectory.defined()) {
    Recorder recorder({.max_steps = max_steps, .is_known = options.when_done == WhenDone::Reset});
    Stepper(env, options).finish(max_steps, recorder);
    trajectory = recorder.finish();
  }
  if (options.set_truncated) flag_last_step(trajectory, flags);
  if (!options.out.defined() || trajectory.is(options.out)) return trajectory;
  check_fits(options.out, trajectory);
  write_out("rollout", options.out, trajectory);
  set_names(options.out, trajectory->header.names.list(trajectory.dim()));
  return options.out;
}

}  // namespace tensorgrove
