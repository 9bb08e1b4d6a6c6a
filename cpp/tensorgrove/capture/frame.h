#pragma once

#include <string>
#include <vector>

#include "tensorgrove/capture/modes.h"
#include "tensorgrove/core/node.h"

/// The values that a captured function takes and gives.
namespace tensorgrove::capture {

using Values = std::vector<Value>;
using TensorMap = c10::function_ref<Tensor(const Tensor&)>;

/// The tensors and the containers in the arguments of a call, depth first.
struct Arguments {
  Arguments(c10::ArrayRef<Value> values, const Modes& modes);

  /// Whether the call has changed more of them than entries and values: a shape, say, or a lock.
  bool were_reshaped() const;

  c10::ArrayRef<Value> values;
  c10::SmallVector<Tensor, 16> tensors;
  c10::SmallVector<TensorDict, 4> nodes;
  /// Numbers that are equal for two calls if one recording can serve both. Keys and classes go by
  /// their addresses, so keep those of a signature alive.
  c10::SmallVector<int64_t, 160> signature;
  /// Why no recording can serve them, or else an empty text.
  std::string_view obstacle;

 private:
  void add(const Value& value, bool has_gradients);
  void describe_forms(c10::SmallVectorImpl<int64_t>& numbers) const;

  /// The signature starts with this many numbers for the keys and the nesting.
  size_t structure_size_ = 0;
};

/// What a call leaves behind: its containers of arguments as they are afterwards, and its results.
struct Frame {
  std::vector<TensorDict> nodes;
  Values results;

  /// A frame of new containers like those of `arguments`, whose results are the arguments.
  static Frame like(const Arguments& arguments, TensorMap map);
  /// Gives each of `targets` the entries of the node in its place, and returns the results. Both
  /// have `map` of each tensor, and the target for each node.
  Values deliver(c10::ArrayRef<TensorDict> targets, TensorMap map) const;
  /// Another frame with `map` of each tensor.
  Frame mapped(TensorMap map) const;

  /// Why a replay could not rebuild it, or else an empty text.
  std::string_view obstacle() const;
  /// Names the first value that `other` has otherwise, to the bit. Empty if there is none.
  /// The results after the first `outputs` are gradients.
  std::string difference_from(const Frame& other, size_t outputs) const;
};

}  // namespace tensorgrove::capture
