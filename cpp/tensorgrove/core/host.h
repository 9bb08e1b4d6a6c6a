#pragma once

#include <string_view>
#include <variant>

#include "tensorgrove/core/index.h"

namespace tensorgrove {

/// An argument of a tensor operation that the host language runs.
using HostArg = std::variant<std::monostate, Tensor, at::TensorList, c10::SymInt,
                             c10::SymIntArrayRef, IndexRef, at::Scalar, at::ScalarType, at::Device,
                             at::Layout, at::MemoryFormat, bool, std::string_view>;

struct Keyword {
  const char* name;
  HostArg value;
};

/// All the tensors that an operation returns.
using Tensors = c10::SmallVector<Tensor, 2>;

/// Callbacks into the host: the language that embeds the library, such as Python. A wrapper is the
/// host's object for a C++ one. All are null in a plain C++ program.
struct Host {
  void (*retain)(void* wrapper) noexcept = nullptr;
  void (*release)(void* wrapper) noexcept = nullptr;
  /// Whether a tensor's wrapper has a class that may override tensor operations.
  bool (*is_subclass)(void* tensor_wrapper) noexcept = nullptr;
  /// Whether the wrapper is an UnbatchedTensor, which has no batch dimensions.
  bool (*is_unbatched)(void* tensor_wrapper) noexcept = nullptr;
  /// Calls the method `name` of `args[0]`. If there is none, or the name starts with "torch.", it
  /// calls torch's function.
  Tensors (*call)(const char* name, c10::ArrayRef<HostArg> args,
                  c10::ArrayRef<Keyword> keywords) = nullptr;
  /// Throws if the user has asked the program to stop.
  void (*check_interrupt)() = nullptr;
};

/// The hooks of this process. The bindings fill them in once, before anything is wrapped.
extern Host host;

/// Throws if the host's user has asked the program to stop. Long loops call it.
inline void check_interrupt() {
  if (host.check_interrupt != nullptr) host.check_interrupt();
}

}  // namespace tensorgrove
