#include "tensorgrove/env/fused_rollout.h"

#include "tensorgrove/env/dynamics.h"
#include "tensorgrove/env/trajectory_memory.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

struct Track {
  Path key;
  c10::DimVector shape;
  at::ScalarType dtype;
};

/// The leaves of the trajectory, in the order in which the step-by-step loop would have them.
std::vector<Track> tracks_of(Env& env, int64_t steps) {
  std::vector<Track> tracks;
  const auto add = [&](const Path& prefix, std::initializer_list<Role> roles) {
    for (const Role role : roles) {
      for (const auto& [key, spec] : env.specs().full(role)->specified_leaves()) {
        c10::DimVector shape = spec->shape();
        shape.insert(shape.begin() + env.batch_size().size(), steps);
        check_sizes("rollout", to_shape(shape));
        tracks.push_back({prefix / key, shape, spec->dtype().value_or(at::kFloat)});
      }
    }
  };
  add({}, {Role::Observation, Role::Done, Role::Action});
  add(step_keys().next, {Role::Observation, Role::Reward, Role::Done});
  return tracks;
}

bool can_take(const TensorDict& out, ShapeRef batch, c10::ArrayRef<Track> tracks) {
  if (!out.defined() || !same_shape(out.batch_size(), batch) ||
      std::ranges::any_of(nodes_of(out), [](const TensorDict& node) { return node->is_lazy(); }))
    return false;
  const leaf::Router router;
  std::vector<std::pair<const std::byte*, const std::byte*>> extents;
  for (const Track& track : tracks) {
    const Tensor tensor = out.contains(track.key) ? out.get(track.key).tensor() : Tensor();
    if (!tensor.defined() || !router.direct(tensor) || tensor.is_inference() ||
        !tensor.is_contiguous() || tensor.sizes() != c10::IntArrayRef(track.shape) ||
        tensor.scalar_type() != track.dtype)
      return false;
    extents.emplace_back(leaf::bytes(tensor), leaf::bytes(tensor) + tensor.nbytes());
  }
  std::ranges::sort(extents);
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  return std::ranges::adjacent_find(extents, overlap) == extents.end();
}

}  // namespace

TensorDict fused_rollout(Env& env, int64_t steps, const RolloutOptions& options) {
  if (options.policy || options.next_action || options.callback || options.start.defined() ||
      !options.auto_reset || options.when_done != WhenDone::Reset || options.storing_device)
    return {};
  const std::unique_ptr<Dynamics> dynamics = env.dynamics();
  if (!dynamics || !dynamics->can_play()) return {};
  const std::vector<Track> tracks = tracks_of(env, steps);
  const Shape batch = concat(to_shape(env.batch_size()), {steps});
  TensorDict trajectory = options.out;
  if (!can_take(trajectory, batch, tracks)) {
    trajectory = make_node({.batch = batch, .device = env.specs().device()});
    for (const Track& track : tracks)
      set(trajectory, track.key, allocate_trajectory(track.shape, track.dtype));
  }
  env.reset({}, options.reset);
  dynamics->play(trajectory);
  std::vector<Name> names(batch.size());
  names.back() = "time";
  set_names(trajectory, std::move(names));
  return trajectory;
}

}  // namespace tensorgrove
