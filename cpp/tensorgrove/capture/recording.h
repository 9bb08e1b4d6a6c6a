#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <unordered_map>

#include "tensorgrove/capture/guards.h"
#include "tensorgrove/capture/memory.h"

namespace tensorgrove::capture {

/// One call of an operator. Its tensors have the layouts that they had at the time.
struct Call {
  c10::OperatorHandle op;
  std::vector<c10::IValue> arguments;
  std::vector<c10::IValue> results;
  /// Some operators choose their algorithm by this, whatever their inputs need.
  bool has_gradients = c10::GradMode::is_enabled();
  /// A number among the arguments that each replay takes from `value`, if that is set.
  struct Varying {
    size_t argument = 0;
    std::function<double()> value;
  } varying;

  /// The name without "aten::", and without the underscore of an operator that works in place.
  std::string_view name() const;
  /// The arguments but for `out`.
  c10::ArrayRef<c10::IValue> inputs() const;
  bool writes(size_t argument) const;
};

/// Calls `action` on `value` if it is a tensor, or on each tensor in it if it is a list.
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const Tensor&)> action);

/// The ATen calls of one real call of a function. Views are left out: a tensor is known by its
/// storage and its layout.
class Recording {
 public:
  /// One storage that the calls touch.
  struct Block {
    enum class Origin : uint8_t { Input, Made, External };

    Origin origin;
    c10::Storage storage;
    /// Its position among the inputs, if it is one.
    size_t input = 0;
    /// The tensors of `calls` that are on it.
    std::vector<Tensor> views;
    /// For a block that no call fills, such as a constant: the bytes that it starts with.
    Tensor initial;
    /// Whether it is uninitialised, unless something other than an operator has filled it.
    bool is_blank = false;
    bool was_resizable = storage.resizable();
  };

  /// What it does with a call that autograd tracks.
  enum class Autograd : uint8_t { Refused, Recorded };

  /// Each of `inputs` must be the only tensor on its storage.
  Recording(c10::ArrayRef<Tensor> inputs, Autograd autograd);

  /// Runs `function` as usual, and notes what it calls on this thread.
  void run(c10::function_ref<void()> function);
  /// Whether a call has read or written the memory of `tensor`.
  bool uses(const Tensor& tensor) const;
  /// Whether the memory of `tensor` was allocated during the recorded call.
  bool has_made(const Tensor& tensor) const;
  /// Makes one more input of an external tensor that covers its storage. False if it is not
  /// external.
  bool add_input(const Tensor& tensor);
  /// Adds a tensor that is wanted from each replay.
  void add_output(const Tensor& tensor);
  /// Keeps the first reason that is given.
  void refuse(std::string reason);
  size_t block_of(const Tensor& view) const { return positions_.at(&leaf::storage_of(view)); }

  std::vector<Call> calls;
  std::vector<Block> blocks;
  std::vector<Tensor> inputs, outputs;
  /// The tensors that were there before, such as weights.
  TensorGuard externals;
  /// Those of them whose version counters went up.
  std::vector<Tensor> modified;
  /// Why it cannot be replayed. Empty if it can.
  std::string refusal;

 private:
  static void fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       torch::jit::Stack* stack);

  void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet below,
                 torch::jit::Stack& stack);
  void check_call(const Call& call, bool is_tracked);
  /// Refuses a composite call that was opened for autograd, unless the calls from `start` on
  /// account for all that it did.
  void check_opened(const Call& call, size_t start, c10::ArrayRef<c10::IValue> results);
  /// Files a call that has run. `given` has its real arguments, and `results` its real results.
  void file(Call call, c10::ArrayRef<c10::IValue> given, c10::ArrayRef<c10::IValue> results);
  bool is_view(const Call& call, c10::ArrayRef<c10::IValue> results);
  /// Whether the calls so far have filled all of `results`.
  bool has_computed(c10::ArrayRef<c10::IValue> results) const;
  /// Returns whether `tensor` is new to it.
  bool note(const Tensor& tensor);
  /// The block of `tensor`. One that is new gets that origin.
  Block& block_for(const Tensor& tensor, Block::Origin origin);
  /// `value` with copies of its tensors, which share their memory but never change their layouts.
  c10::IValue frozen(const c10::IValue& value, Block::Origin origin);
  Tensor frozen(const Tensor& tensor, Block::Origin origin);

  std::unordered_map<const c10::StorageImpl*, size_t> positions_;
  /// Results and external tensors. A weak reference keeps the address theirs, and still lets
  /// autograd reuse a tensor that nothing else holds.
  std::unordered_map<const c10::TensorImpl*,
                     c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>>
      known_;
  std::vector<std::pair<Tensor, uint32_t>> versions_;
  /// The bytes of all blocks that the calls have made.
  size_t made_size_ = 0;
  Autograd autograd_;
  /// Whether a tracked call that works in place is under way. Autograd may copy its input first.
  bool is_in_write_ = false;
};

}  // namespace tensorgrove::capture
