#pragma once

#include <array>
#include <memory>

#include "tensorgrove/specs/composite.h"

namespace tensorgrove {

/// The parts that entries play in a step.
enum class Role : uint8_t { Observation, Action, Reward, Done, State };

/// The done flags that stand side by side at one level.
struct DoneGroup {
  Path prefix;
  /// The full key of the group's reset mask.
  Path reset_key;
  /// With keys relative to the prefix.
  std::vector<SpecItem> flags;
  /// Whether no other group encloses it. Only such groups can end an episode.
  bool outermost = true;
};

/// What the step loop needs to know of the specs, worked out once. Keys are sorted by depth and
/// then by name.
struct StepPlan {
  std::array<std::vector<SpecItem>, 5> leaves;
  std::array<std::vector<Path>, 5> keys;
  /// The action leaves in the order of their spec, which is the order of sampling.
  std::vector<SpecItem> sampled;
  /// Outermost first.
  std::vector<DoneGroup> groups;
  std::vector<Path> reset_keys;
  uint64_t epoch = 0;

  const std::vector<SpecItem>& leaves_of(Role role) const {
    return leaves.at(static_cast<size_t>(role));
  }
  const std::vector<Path>& keys_of(Role role) const { return keys.at(static_cast<size_t>(role)); }
};

/// The specs of an environment, whose shapes all start with its batch size.
class EnvSpecs {
 public:
  EnvSpecs(c10::IntArrayRef batch_size, std::optional<at::Device> device);

  const c10::DimVector& batch_size() const { return input_->shape(); }
  std::optional<at::Device> device() const { return input_->device(); }
  /// Throws, and changes nothing, unless every spec starts with the new size.
  void set_batch_size(c10::IntArrayRef batch_size);
  void set_device(std::optional<at::Device> device);

  /// "full_action_spec" and "full_state_spec".
  const Ref<Composite>& input() const { return input_; }
  /// "full_observation_spec", "full_reward_spec" and "full_done_spec".
  const Ref<Composite>& output() const { return output_; }
  /// Sets every role that `specs`, shaped like `input` or `output`, has an entry for.
  void set_all(const Composite& specs);

  Ref<Composite> full(Role role) const;
  /// The leaf itself if the role has just one, under its usual key; else the same as `full`.
  Ref<Spec> get(Role role);
  /// Works while locked. A leaf goes under the role's usual key, such as "action".
  void set(Role role, const Ref<Spec>& spec);

  /// Adds a scalar reward if there is none, and "done" and "terminated" where they are missing.
  void complete();
  bool locked() const { return input_->locked(); }
  void set_locked(bool locked);

  /// Cached until a spec changes. Hold the pointer while user code runs, which may change one.
  std::shared_ptr<const StepPlan> plan();

  void visit(Visitor visitor) const;

 private:
  Composite& parent_of(Role role) const;
  void complete(Role role);
  void replace(Ref<Composite> input, Ref<Composite> output);

  Ref<Composite> input_;
  Ref<Composite> output_;
  std::shared_ptr<const StepPlan> plan_;
};

/// The keys that have a meaning in the step protocol.
struct StepKeys {
  Key next = "next";
  Key action = "action";
  Key reward = "reward";
  Key done = "done";
  Key terminated = "terminated";
  Key truncated = "truncated";
  Key reset = "_reset";
  Key step = "_step";
};
const StepKeys& step_keys();

}  // namespace tensorgrove
