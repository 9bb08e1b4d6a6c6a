#pragma once

#include <array>
#include <memory>

#include "tensorgrove/specs/composite.h"

namespace tensorgrove {

/// The kinds of entries that an environment has specs for.
enum class Role : uint8_t { Observation, Action, Reward, Done, State };

inline constexpr std::array kRoles{Role::Observation, Role::Done, Role::Reward, Role::State,
                                   Role::Action};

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
  /// All action specs. Valid only until a spec changes.
  const Composite* actions = nullptr;
  /// What the next input does not keep: the rewards, unless they are state too.
  std::vector<Path> dropped;
  /// Outermost first.
  std::vector<DoneGroup> groups;
  std::vector<Path> reset_keys;
  uint64_t epoch = 0;

  const std::vector<SpecItem>& leaves_of(Role role) const {
    return leaves.at(static_cast<size_t>(role));
  }
  const std::vector<Path>& keys_of(Role role) const { return keys.at(static_cast<size_t>(role)); }
};

/// An entry of the data that says which options of an action are allowed.
struct ActionMasking {
  Path action;
  Path mask;

  bool operator==(const ActionMasking&) const = default;
};

/// The nested containers that have batch dimensions of their own, parents first, with their sizes.
using Levels = std::vector<std::pair<Path, c10::DimVector>>;

/// Gives those of `levels` that `data` has their batch sizes, after `lead`.
void shape_levels(const TensorDict& data, const Levels& levels, ShapeRef lead);

/// The specs of an environment, whose shapes all start with its batch size.
class EnvSpecs {
 public:
  EnvSpecs(c10::IntArrayRef batch_size, std::optional<at::Device> device);
  /// Specs that are derived from another environment's, and so get no missing reward or flags.
  static EnvSpecs exact(c10::IntArrayRef batch_size, std::optional<at::Device> device);
  /// Exact and unlocked specs with Composites of their own, and the same leaves.
  EnvSpecs copy() const;
  /// Takes all that `other` has, but its lock.
  void assign(const EnvSpecs& other);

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

  Levels levels() const;
  /// Zeros for all entries of those roles, with `lead` in front of the batch size.
  TensorDict zeros(std::initializer_list<Role> roles, c10::IntArrayRef lead = {}) const;

  /// Adds a scalar reward if there is none, and "done" and "terminated" where they are missing.
  void complete();
  bool locked() const { return input_->locked(); }
  void set_locked(bool locked);

  /// Cached until a spec changes. Hold the pointer while user code runs, which may change one.
  std::shared_ptr<const StepPlan> plan();

  /// Grows whenever a role's spec is replaced.
  uint64_t version() const { return version_; }
  /// For a change beside the specs that outdates what was derived from the environment.
  void bump_version() { ++version_; }

  void visit(Visitor visitor) const;

  /// After each step and reset, these action specs take their masks from the data.
  std::vector<ActionMasking> maskings;

  /// Whether the reward spec was supplied for lack of one.
  bool has_default_reward = false;
  /// Whether a step must give its rewards. Exact specs leave that to those they come from.
  bool requires_rewards() const { return !has_default_reward && !is_exact_; }

 private:
  Composite& parent_of(Role role) const;
  void complete(Role role);
  void replace(Ref<Composite> input, Ref<Composite> output);

  Ref<Composite> input_;
  Ref<Composite> output_;
  std::shared_ptr<const StepPlan> plan_;
  uint64_t version_ = 0;
  bool is_exact_ = false;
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
