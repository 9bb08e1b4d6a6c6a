#include "tensorgrove/leaf/kernels.h"

#include <functional>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove::leaf {
namespace {

/// Above this many elements, ATen's wider SIMD instructions make up for its set-up cost.
constexpr int64_t kMostElements = 8192;

template <class T, class Function>
void loop(T* out, const Tensor& tensor, const HostArg& other, Function function) {
  const auto* left = static_cast<const T*>(tensor.const_data_ptr());
  const int64_t count = tensor.numel();
  if (const auto* operand = std::get_if<Tensor>(&other)) {
    const auto* right = static_cast<const T*>(operand->const_data_ptr());
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = function(left[i], right[i]);
    return;
  }
  const auto& scalar = std::get<at::Scalar>(other);
  const T right = scalar.isFloatingPoint() ? static_cast<T>(scalar.toDouble())
                                           : static_cast<T>(scalar.toLong());
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = function(left[i], right);
}

template <class T>
void run_as(Kernel kernel, std::byte* bytes, const Tensor& tensor, const HostArg& other) {
  auto* out = reinterpret_cast<T*>(bytes);
  if (kernel == Kernel::Add) return loop(out, tensor, other, std::plus<T>());
  if (kernel == Kernel::Sub) return loop(out, tensor, other, std::minus<T>());
  if (kernel == Kernel::Mul) return loop(out, tensor, other, std::multiplies<T>());
  loop(out, tensor, other, std::divides<T>());
}

void run_into(Kernel kernel, std::byte* out, const Tensor& tensor, const HostArg& other) {
  (tensor.scalar_type() == at::kFloat ? run_as<float> : run_as<double>)(kernel, out, tensor, other);
}

}  // namespace

Kernel kernel_for(std::string_view name) {
  if (name == "add") return Kernel::Add;
  if (name == "sub") return Kernel::Sub;
  if (name == "mul") return Kernel::Mul;
  return name == "div" ? Kernel::Div : Kernel::None;
}

bool has_kernel(const Router& router, const Tensor& tensor, const HostArg& other) {
  if (!router.direct(tensor) || !tensor.is_contiguous()) return false;
  if (tensor.scalar_type() != at::kFloat && tensor.scalar_type() != at::kDouble) return false;
  if (tensor.numel() == 0 || tensor.numel() > kMostElements) return false;
  if (const auto* scalar = std::get_if<at::Scalar>(&other))
    return !scalar->isSymbolic() && (scalar->isFloatingPoint() || scalar->type() == at::kLong);
  const auto* operand = std::get_if<Tensor>(&other);
  return operand != nullptr && router.direct(*operand) && operand->dtype() == tensor.dtype() &&
         operand->sizes() == tensor.sizes() && operand->is_contiguous();
}

Tensor run_kernel(Kernel kernel, const Tensor& tensor, const HostArg& other) {
  Tensor result = allocate(tensor.sizes(), tensor.scalar_type());
  run_into(kernel, mutable_bytes(result), tensor, other);
  return result;
}

void run_kernel_(Kernel kernel, const Tensor& tensor, const HostArg& other) {
  run_into(kernel,
           written_storage_bytes(tensor) + (tensor.storage_offset() * tensor.element_size()),
           tensor, other);
}

Tensor combine(const Router& router, Kernel kernel, const Tensor& tensor, const Tensor& other) {
  HostArg operand = other;
  // In type promotion, a zero-dimensional operand counts as a number if the other has dimensions.
  if (other.dim() == 0 && tensor.dim() > 0 && router.direct(other)) {
    if (other.scalar_type() == at::kFloat) operand = at::Scalar(*other.const_data_ptr<float>());
    if (other.scalar_type() == at::kDouble) operand = at::Scalar(*other.const_data_ptr<double>());
  }
  if (has_kernel(router, tensor, operand)) return run_kernel(kernel, tensor, operand);
  if (kernel == Kernel::Add) return tensor.add(other);
  if (kernel == Kernel::Sub) return tensor.sub(other);
  return kernel == Kernel::Mul ? tensor.mul(other) : tensor.div(other);
}

}  // namespace tensorgrove::leaf
