#pragma once

#include "tensorgrove/batch/frame.h"
#include "tensorgrove/env/env.h"

namespace tensorgrove::batch {

/// What goes to a member beside its frame. Its `rest` is then replaced by what comes back.
struct Errand {
  TensorDict rest;
  /// For `ResetOptions`.
  Object arguments;
};

/// Throws if an environment is there twice.
void check_distinct(c10::ArrayRef<Ref<Env>> members);

/// One environment of a batch, which does what its frame says. It is the same in the batch's own
/// process and in a worker, and so are the results.
class Member {
 public:
  /// `layout` and `frame` must outlive it. `number` names it in errors.
  Member(Ref<Env> env, const FrameLayout& layout, std::byte* frame, size_t number, Taking taking)
      : env_(std::move(env)), layout_(&layout), frame_(frame), number_(number), taking_(taking) {}

  const Ref<Env>& env() const { return env_; }
  void run(Errand& errand);

 private:
  /// The places of the entries of one SlotDynamics.
  struct Binding {
    std::vector<Slot> actions;
    std::vector<Slot> observations;
    /// The reward, and then done, terminated and truncated.
    std::vector<const Field*> outcome;
  };

  std::optional<Binding> bind(const SlotDynamics& dynamics) const;
  /// Returns false, having done nothing, unless the direct route is open.
  bool run_on_slots(const Errand& errand);
  TensorDict read_input(const TensorDict& rest) const;
  TensorDict write_output(const char* op, TensorDict output) const;

  Ref<Env> env_;
  const FrameLayout* layout_;
  std::byte* frame_;
  size_t number_;
  Taking taking_;
  std::shared_ptr<SlotDynamics> dynamics_;
  std::optional<Binding> binding_;
};

}  // namespace tensorgrove::batch
