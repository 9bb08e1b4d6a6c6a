#include "tensorgrove/collectors/collector.h"

#include <c10/core/GradMode.h>

#include <numeric>

#include "tensorgrove/collectors/episode_recorder.h"
#include "tensorgrove/env/in_use.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

int64_t steps_for(int64_t frames, int64_t rows) {
  if (frames < 1)
    fail(ErrorKind::Value, "Collector: frames_per_batch must be positive, got ", frames);
  if (rows < 1) fail(ErrorKind::Value, "Collector: the environment's batch is empty");
  return ((frames - 1) / rows) + 1;
}

}  // namespace

Collector::Collector(Env& env, CollectorOptions options)
    : env_(env),
      options_(std::move(options)),
      rows_(c10::multiply_integers(env.batch_size())),
      steps_per_batch_(steps_for(options_.frames_per_batch, rows_)),
      stepper_(env, {.policy = options_.policy,
                     .capture_policy = options_.capture_policy,
                     .inspector = options_.inspector,
                     .when_done = WhenDone::Reset,
                     .policy_device = options_.policy_device,
                     .storing_device = options_.storing_device}),
      random_stepper_(env,
                      {.when_done = WhenDone::Reset, .storing_device = options_.storing_device}) {
  if (options_.set_truncated) truncation_keys("Collector", *env.specs().plan());
}

TensorDict Collector::next() {
  if (options_.total_frames >= 0 && progress.frames >= options_.total_frames) return {};
  TensorDict batch = collect(steps_per_batch_, progress.frames < options_.init_random_frames);
  progress.frames += steps_per_batch_ * rows_;
  ++progress.batches;
  if (options_.postproc) batch = options_.postproc(batch);
  if (options_.store) options_.store(batch);
  return batch;
}

TensorDict Collector::collect(int64_t steps, bool is_random) {
  if (steps < 1) fail(ErrorKind::Value, "Collector: a batch needs at least one step, got ", steps);
  const InUse in_use(is_in_use_);
  const c10::NoGradGuard no_gradients;
  const Env::Isolation isolation(env_);
  // Taken out, so that new episodes start if anything throws.
  TensorDict input = std::exchange(input_, {});
  if (!input.defined() || options_.reset_at_each_iter) {
    input = exclude(env_.reset(), env_.specs().plan()->dropped);
    has_policy_outputs_ = false;
  }
  const Tensor ids = options_.track_traj_ids ? own_ids(input) : Tensor();
  if (is_random && options_.policy && options_.init_random_frames > 0 &&
      !std::exchange(has_policy_outputs_, true))
    add_policy_outputs(input);

  Stepper& stepper = is_random ? random_stepper_ : stepper_;
  stepper.set_input(std::move(input));
  Recorder recorder({.max_steps = steps, .is_known = true});
  if (ids.defined()) {
    EpisodeRecorder episodes(recorder, env_.specs().plan(), ids,
                             [this](int64_t count) { return take_ids(count); });
    stepper.run(steps, episodes);
  } else {
    stepper.run(steps, recorder);
  }
  TensorDict batch = recorder.finish();
  if (options_.set_truncated)
    flag_last_step(batch, truncation_keys("Collector", *env_.specs().plan()));
  input_ = stepper.take_input();
  if (ids.defined()) set(input_, trajectory_ids_key(), ids);
  return batch;
}

int64_t Collector::take_ids(int64_t count) {
  if (options_.take_ids) return options_.take_ids(count);
  return std::exchange(progress.next_traj_id, progress.next_traj_id + count);
}

Tensor Collector::own_ids(const TensorDict& input) {
  Tensor ids = leaf::allocate(env_.batch_size(), at::kLong);
  if (const Tensor given = input.get(trajectory_ids_key()).tensor(); given.defined()) {
    ids.copy_(given);
  } else {
    auto* first = ids.mutable_data_ptr<int64_t>();
    std::iota(first, first + ids.numel(), take_ids(ids.numel()));
  }
  const Tensor beside = first_tensor(input);
  set(input, trajectory_ids_key(),
      is_on_accelerator(beside) ? leaf::upload(ids, beside.device()) : ids);
  return ids;
}

void Collector::add_policy_outputs(const TensorDict& input) const {
  const TensorDict shown = to(clone(input), {.device = options_.policy_device});
  const TensorDict chosen = options_.policy(shown);
  std::vector<Path> present{Path(step_keys().next)};
  for (const Item& item : items(input, {.nested = true, .leaves_only = true}))
    present.push_back(item.path);
  const TensorDict added = exclude(chosen.defined() ? chosen : shown, present);
  update(input, to(zeros_like(added), {.device = input->header.device}));
}

void Collector::visit(Visitor visitor) const {
  stepper_.visit(visitor);
  if (input_.defined()) input_->visit_as_child(visitor);
}

}  // namespace tensorgrove
