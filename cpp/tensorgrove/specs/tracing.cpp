#include "tensorgrove/specs/tracing.h"

#include <ATen/ops/tensor.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

bool is_tracing() {
  using c10::impl::TorchDispatchModeTLS;
  return TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE).has_value() &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Python);
}

bool is_traced(const Tensor& tensor) {
  return is_tracing() && tensor.defined() && tensor.key_set().has(c10::DispatchKey::Python);
}

OutsideTrace::OutsideTrace() {
  if (is_tracing()) guard_.emplace();
}

OutsideTrace::OutsideTrace(const Tensor& tensor) {
  if (is_tracing() && !is_traced(tensor)) guard_.emplace();
}

OutsideTrace::OutsideTrace(const Spec& spec) {
  if (!is_tracing()) return;
  const TensorDict parameters = [&] {
    const leaf::Untraced untraced;
    return spec.parameters();
  }();
  if (std::ranges::none_of(tensors_of(parameters), is_traced)) guard_.emplace();
}

Tensor constant(c10::IntArrayRef values) {
  const OutsideTrace outside;
  return at::tensor(values);
}

}  // namespace tensorgrove
