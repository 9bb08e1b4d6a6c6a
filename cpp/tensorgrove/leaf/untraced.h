#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tensorgrove::leaf {

/// In this guard's scope, operators give real tensors even under a tracer. Indexing non-tensor data
/// needs that to compute positions. No fake tensor may be used meanwhile.
class Untraced {
 public:
  Untraced() { at::impl::PythonTorchFunctionTLS::set_disabled_state(at::impl::ALL_DISABLED); }
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;
  ~Untraced() { at::impl::PythonTorchFunctionTLS::set_disabled_state(function_state_); }

 private:
  at::impl::TorchFunctionDisabledState function_state_ =
      at::impl::PythonTorchFunctionTLS::get_disabled_state();
  c10::impl::ExcludeDispatchKeyGuard modes_{
      c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::PreDispatch,
                           c10::DispatchKey::PythonTLSSnapshot, c10::DispatchKey::Functionalize})};
};

}  // namespace tensorgrove::leaf
