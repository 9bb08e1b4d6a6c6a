#include "tensorgrove/episodes/flags.h"

#include "tensorgrove/core/aten.h"

namespace tensorgrove::episodes {

Tensor flags_at(const TensorDict& steps, const Path& key) {
  if (!steps.contains(key)) return {};
  const Tensor flags = steps.tensor(key, "episodes").to(at::kCPU, at::kBool);
  const int64_t count = numel(steps.batch_size()).expect_int();
  if (count == 0) return aten::empty({0}, at::kBool);
  return (flags.numel() == count ? flags : flags.reshape({count, -1}).any(1))
      .reshape({count})
      .contiguous();
}

Tensor done_flags(const TensorDict& steps) {
  if (Tensor done = flags_at(steps, {"next", "done"}); done.defined()) return done;
  Tensor terminated = flags_at(steps, {"next", "terminated"});
  Tensor truncated = flags_at(steps, {"next", "truncated"});
  if (!terminated.defined()) return truncated;
  return truncated.defined() ? terminated.logical_or(truncated) : terminated;
}

std::vector<int64_t> integers_of(const char* what, const Tensor& tensor) {
  if (tensor.dim() != 1 || (tensor.numel() > 0 && !at::isIntegralType(tensor.scalar_type(), false)))
    fail(ErrorKind::Value, "the ", what, " of episodes must be integers in one dimension, got ",
         dtype_name(tensor.scalar_type()), " of shape ", tensor.sym_sizes());
  const Tensor plain = tensor.to(at::kCPU, at::kLong).contiguous();
  const auto* first = plain.const_data_ptr<int64_t>();
  return {first, first + plain.numel()};
}

Tensor tensor_of(std::span<const int64_t> integers) {
  const Tensor tensor = aten::empty({std::ssize(integers)}, at::kLong);
  std::ranges::copy(integers, tensor.mutable_data_ptr<int64_t>());
  return tensor;
}

}  // namespace tensorgrove::episodes
