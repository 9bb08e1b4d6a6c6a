#pragma once

#include "tensorgrove/env/env.h"

namespace tensorgrove {

/// Where a transform stands. Both environments are null for one that is used alone.
struct Context {
  /// What it transforms: the base environment with the transforms before this one.
  Env* parent = nullptr;
  /// The environment that it belongs to.
  Env* owner = nullptr;
  /// Whether entries that are missing are passed over.
  bool is_tolerant = false;

  /// The number of batch dimensions of the data, where that is not the parent's.
  std::optional<size_t> batch_rank;

  Context tolerant() const { return {parent, owner, true, batch_rank}; }
  /// Throws if there is no parent. `name` is the transform's.
  Env& required_parent(const char* name) const;
  /// The batch sizes that `data` has before the parent's. None if there is no parent.
  c10::DimVector lead_of(const TensorDict& data) const;
};

/// Changes the data and the specs of an environment. Each hook may change the container that it is
/// to return, but no tensor in it.
class Transform {
 public:
  virtual ~Transform() = default;

  /// Transforms outputs.
  virtual TensorDict call(const Context& /*context*/, TensorDict data) { return data; }
  virtual TensorDict step(const Context& context, const TensorDict& /*input*/, TensorDict next) {
    return call(context, std::move(next));
  }
  /// `input` has the reset masks. Rows that they leave out hold anything, and are dropped later.
  virtual TensorDict reset(const Context& context, const TensorDict& /*input*/, TensorDict fresh) {
    return call(context.tolerant(), std::move(fresh));
  }
  /// Turns the input of a reset, which may be undefined, into the parent's.
  virtual TensorDict before_reset(const Context& /*context*/, TensorDict input) { return input; }
  /// Asked of the first transform only: first observations to use instead of resetting the base.
  /// `input` may be undefined.
  virtual TensorDict preempt_reset(const Context& /*context*/, const TensorDict& /*input*/) {
    return {};
  }
  /// Asked of the first transform only: whether the base resets the rows that a step ends, and
  /// `own_reset` has their first observations.
  virtual bool holds_own_resets() const { return false; }
  /// What `preempt_reset` gives for exactly those rows.
  virtual TensorDict own_reset(const Context& /*context*/) { return {}; }
  /// Turns the input of a step into the parent's. It is not called unless `inverts`.
  virtual TensorDict invert(const Context& /*context*/, TensorDict input) { return input; }
  virtual bool inverts() const { return false; }
  /// Whether `invert` gets the input itself and no copy, so that the step records what it adds.
  virtual bool inverts_in_place() const { return false; }
  /// Turns the parent's specs into this transform's. Leaves are shared: replace them.
  virtual void transform_specs(const Context& /*context*/, EnvSpecs& /*specs*/) {}

  /// Transforms the entries of stored data that the transform's keys name.
  virtual TensorDict forward(const Context& context, TensorDict data) {
    return call(context, std::move(data));
  }
  /// Turns a rollout of the parent into what the transformed environment would have recorded.
  virtual TensorDict replay(const Context& context, TensorDict rollout);

  /// Whether it is the host language's. Its `step` then gets the base environment's input, as in
  /// TorchRL, and it is not trusted to leave alone what it has returned.
  virtual bool is_foreign() const { return false; }

  /// Whether `step` or `invert` may keep a tensor that it is given, or hand it to code that does.
  /// If no transform does, rollouts can reuse the memory, and run on the fast loop.
  virtual bool retains_tensors() const { return true; }

  /// Which hooks do nothing but call ATen operators and move entries, and keep what they remember
  /// in the tensors of `state`, which they write in place. The fast loop records and replays those.
  enum class Purity : uint8_t {
    None,
    /// `step` and `invert`.
    Steps,
    /// Also `reset`, which needs nothing of its input but the masks, and `before_reset`.
    StepsAndResets,
  };
  virtual Purity purity() const { return Purity::None; }
  /// The container of those tensors, if there is one.
  virtual TensorDict state() const { return {}; }

  /// Reports the host objects that it holds, for the host's cycle collector.
  virtual void visit(Visitor /*visitor*/) const {}

  bool is_tolerant = false;
};

/// The base of transforms that keep no tensor that they are given.
class BorrowingTransform : public Transform {
 public:
  bool retains_tensors() const override { return false; }
};

/// The base of transforms whose hooks are all pure.
class PureTransform : public BorrowingTransform {
 public:
  Purity purity() const override { return Purity::StepsAndResets; }
};

using TransformPtr = std::shared_ptr<Transform>;

/// The entries that a transform reads and writes. Inverse keys name inputs of a step: `in_inv` as
/// the parent takes them, and `out_inv` as the policy gives them.
struct TransformKeys {
  std::vector<Path> in;
  /// If empty, the same as `in`. So is `out_inv`.
  std::vector<Path> out;
  std::vector<Path> in_inv;
  std::vector<Path> out_inv;

  /// These keys with the defaults filled in. Throws unless they pair up.
  TransformKeys paired(const char* name) const;
};

inline constexpr std::array kOutputRoles{Role::Observation, Role::Reward, Role::Done};
inline constexpr std::array kInputRoles{Role::Action, Role::State};

/// The tensor at `key`. Throws if there is none, unless the context is tolerant.
Tensor read_tensor(const char* name, const Context& context, const TensorDict& data,
                   const Path& key);

/// The spec at `key` in that role, or null.
Ref<Spec> find_spec(const EnvSpecs& specs, Role role, const Path& key);
/// Stores `spec`. Composites on the way get the shapes that they have in the other roles.
void put_spec(const EnvSpecs& specs, Role role, const Path& key, const Ref<Spec>& spec);

/// Calls `action` on `data`, or on each dense member of it if it is a lazy stack.
TensorDict for_each_dense(const TensorDict& data,
                          c10::function_ref<TensorDict(const TensorDict&)> action);

}  // namespace tensorgrove
