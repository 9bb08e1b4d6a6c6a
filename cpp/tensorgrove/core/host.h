#pragma once

#include <variant>

#include "tensorgrove/core/index.h"

namespace tensorgrove {

/// An argument of a tensor operation that the host language runs.
using HostArg = std::variant<Tensor, at::TensorList, c10::SymInt, c10::SymIntArrayRef, IndexRef,
                             at::Scalar, at::ScalarType, at::Device, bool>;

/// What the core asks of a language that embeds it. All null in a plain C++ program.
struct Host {
  void (*retain)(void* wrapper) noexcept = nullptr;
  void (*release)(void* wrapper) noexcept = nullptr;
  /// Whether a tensor's wrapper has a class that may override tensor operations.
  bool (*is_subclass)(void* tensor_wrapper) noexcept = nullptr;
  /// Calls the method `name` of `args[0]`, or the torch function `name` if that is no tensor.
  /// The result is undefined unless the call returns a tensor.
  Tensor (*call)(const char* name, c10::ArrayRef<HostArg> args) = nullptr;
  /// Throws if the user has asked the program to stop.
  void (*check_interrupt)() = nullptr;
};

/// The hooks of this process. The bindings fill them in once, before anything is wrapped.
extern Host host;

}  // namespace tensorgrove
