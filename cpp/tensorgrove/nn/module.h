#pragma once

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tensorgrove/core/node.h"
#include "tensorgrove/nn/dataflow.h"

/// Functions of tensors as functions of a container.
namespace tensorgrove::nn {

/// A function with the keys that it reads and writes, or a sequence of such. See `make_module`.
class Module {
 public:
  /// Takes a value for each in_key, and returns one for each out_key.
  using Function = std::function<std::vector<Value>(c10::ArrayRef<Value>)>;

  Module(Function function, std::vector<Path> in_keys, std::vector<Path> out_keys);

  const std::vector<Path>& in_keys() const { return flow_.in_keys; }
  const std::vector<Path>& out_keys() const { return flow_.out_keys; }
  /// The members of a sequence.
  const std::vector<Module>& steps() const { return steps_; }

  /// Stores the results in `td`, and returns it. Throws if an input is missing. Each function's
  /// results are stored whole or not at all.
  TensorDict operator()(const TensorDict& td) const;

  friend Module sequence(std::vector<Module> steps);
  friend Module select_subsequence(const Module& module, const Selection& selection);

 private:
  Module() = default;
  /// This module reduced to the steps in `kept`, a result of `select_subsequence`.
  Module narrowed(const Dataflow& kept) const;

  Dataflow flow_;
  Function function_;
  std::vector<Module> steps_;
};

/// Runs `steps` in turn.
Module sequence(std::vector<Module> steps);

/// The steps that lead from some keys to others, sharing their functions. Throws if there are none.
Module select_subsequence(const Module& module, const Selection& selection);

namespace detail {

inline constexpr size_t kMaxArguments = 8;

template <class Result>
std::vector<Value> as_values(Result result) {
  if constexpr (std::is_convertible_v<Result, Value>) {
    return {Value(std::move(result))};
  } else if constexpr (requires { result.begin(); }) {
    return {result.begin(), result.end()};
  } else {
    return std::apply([](auto&... parts) { return std::vector<Value>{Value(parts)...}; }, result);
  }
}

template <size_t>
using Argument = const Tensor&;

/// `callable` as a function of that many values. Empty if it takes another number.
template <class Callable, size_t... Positions>
Module::Function with_arguments(const Callable& callable, std::index_sequence<Positions...>) {
  if constexpr (std::is_invocable_v<Callable&, Argument<Positions>...>) {
    return [call = callable]([[maybe_unused]] c10::ArrayRef<Value> inputs) mutable {
      if constexpr (std::is_void_v<std::invoke_result_t<Callable&, Argument<Positions>...>>) {
        call(inputs[Positions].tensor()...);
        return std::vector<Value>();
      } else {
        return as_values(call(inputs[Positions].tensor()...));
      }
    };
  } else {
    return {};
  }
}

template <size_t Count = 0, class Callable>
Module::Function with_arity(const Callable& callable, size_t count) {
  if (count == Count) return with_arguments(callable, std::make_index_sequence<Count>());
  if constexpr (Count < kMaxArguments) return with_arity<Count + 1>(callable, count);
  return {};
}

/// A module that refuses inputs other than tensors. Throws if `function` is empty.
Module of_tensors(Module::Function function, std::vector<Path> in_keys, std::vector<Path> out_keys);

}  // namespace detail

/// A module that calls `callable` with a tensor for each of up to eight `in_keys`.
///
/// `callable` is a function, or points to something with a `forward`, as `torch::nn::Linear` does.
/// It is copied, so a `torch::nn` module shares its parameters. It returns a tensor, a container, a
/// tuple or vector of them, or nothing. Throws if it cannot take that many tensors.
template <class Callable>
Module make_module(Callable callable, std::vector<Path> in_keys, std::vector<Path> out_keys) {
  Module::Function function;
  if constexpr (requires { callable.operator->(); }) {
    const auto forward = [callable](const auto&... tensors) mutable
        -> decltype(std::declval<Callable&>()->forward(tensors...)) {
      return callable->forward(tensors...);
    };
    function = detail::with_arity(forward, in_keys.size());
  } else {
    function = detail::with_arity(callable, in_keys.size());
  }
  return detail::of_tensors(std::move(function), std::move(in_keys), std::move(out_keys));
}

}  // namespace tensorgrove::nn
