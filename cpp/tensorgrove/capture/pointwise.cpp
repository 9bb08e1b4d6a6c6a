// Direct kernels for pointwise operators. ATen splits each into `meta`, which checks the arguments
// and plans the loop, and `impl`, which runs it. Only the second is repeated here.

#include <ATen/ops/_log_softmax_native.h>
#include <ATen/ops/_softmax_native.h>
#include <ATen/ops/add_native.h>
#include <ATen/ops/addcdiv_native.h>
#include <ATen/ops/addcmul_native.h>
#include <ATen/ops/atanh_native.h>
#include <ATen/ops/bitwise_and_native.h>
#include <ATen/ops/bitwise_not_native.h>
#include <ATen/ops/bitwise_or_native.h>
#include <ATen/ops/ceil_native.h>
#include <ATen/ops/clamp_max_native.h>
#include <ATen/ops/clamp_min_native.h>
#include <ATen/ops/clamp_native.h>
#include <ATen/ops/cos_native.h>
#include <ATen/ops/div_native.h>
#include <ATen/ops/elu_backward_native.h>
#include <ATen/ops/elu_native.h>
#include <ATen/ops/eq_native.h>
#include <ATen/ops/erf_native.h>
#include <ATen/ops/erfinv_native.h>
#include <ATen/ops/exp_native.h>
#include <ATen/ops/expm1_native.h>
#include <ATen/ops/floor_native.h>
#include <ATen/ops/ge_native.h>
#include <ATen/ops/gelu_backward_native.h>
#include <ATen/ops/gelu_native.h>
#include <ATen/ops/gt_native.h>
#include <ATen/ops/le_native.h>
#include <ATen/ops/leaky_relu_backward_native.h>
#include <ATen/ops/leaky_relu_native.h>
#include <ATen/ops/lerp_native.h>
#include <ATen/ops/log1p_native.h>
#include <ATen/ops/log_native.h>
#include <ATen/ops/lt_native.h>
#include <ATen/ops/maximum_native.h>
#include <ATen/ops/minimum_native.h>
#include <ATen/ops/mish_native.h>
#include <ATen/ops/mul_native.h>
#include <ATen/ops/ne_native.h>
#include <ATen/ops/neg_native.h>
#include <ATen/ops/pow_native.h>
#include <ATen/ops/reciprocal_native.h>
#include <ATen/ops/round_native.h>
#include <ATen/ops/rsqrt_native.h>
#include <ATen/ops/sigmoid_backward_native.h>
#include <ATen/ops/sigmoid_native.h>
#include <ATen/ops/sign_native.h>
#include <ATen/ops/silu_backward_native.h>
#include <ATen/ops/silu_native.h>
#include <ATen/ops/sin_native.h>
#include <ATen/ops/softplus_backward_native.h>
#include <ATen/ops/softplus_native.h>
#include <ATen/ops/special_erfcx_native.h>
#include <ATen/ops/sqrt_native.h>
#include <ATen/ops/sub_native.h>
#include <ATen/ops/tanh_backward_native.h>
#include <ATen/ops/tanh_native.h>
#include <ATen/ops/threshold_backward_native.h>
#include <ATen/ops/trunc_native.h>

#include <map>

#include "tensorgrove/capture/loop.h"
#include "tensorgrove/capture/short_rows.h"

namespace tensorgrove::capture {
namespace {

/// An argument of a call, which converts to the type that a kernel takes it as.
class Argument {
 public:
  explicit Argument(c10::IValue value) : value_(std::move(value)) {
    if (value_.isScalar()) number_ = value_.toScalar();
  }

  template <class T>
  bool is() const {
    if constexpr (std::same_as<T, Tensor>) return value_.isTensor();
    if constexpr (std::same_as<T, at::Scalar>) return value_.isScalar();
    if constexpr (std::same_as<T, at::OptionalTensorRef>) return !value_.isScalar();
    if constexpr (std::same_as<T, at::OptionalScalarRef>) return !value_.isTensor();
    if constexpr (std::same_as<T, std::string_view>) return value_.isString();
    return value_.isInt() || value_.isBool();
  }

  operator const Tensor&() const { return value_.toTensor(); }
  operator const at::Scalar&() const { return number_; }
  operator at::OptionalScalarRef() const {
    return value_.isNone() ? at::OptionalScalarRef() : at::OptionalScalarRef(number_);
  }
  operator at::OptionalTensorRef() const {
    return value_.isNone() ? at::OptionalTensorRef() : at::OptionalTensorRef(value_.toTensor());
  }
  operator std::string_view() const { return value_.toStringView(); }
  operator int64_t() const { return value_.toInt(); }
  operator bool() const { return value_.toBool(); }

 private:
  c10::IValue value_;
  at::Scalar number_;
};

template <class Kernel>
struct Planned final : Kernel {
  const Tensor& maybe_get_output(int64_t /*position*/) override { return out; }

  Tensor out;
  std::vector<Argument> arguments;
};

/// Planning casts inputs of another dtype once, so each replay has to repeat that.
bool add_casts(const Call& call, const at::TensorIteratorBase& iterator, Steps& steps) {
  if (iterator.operand(0).original_tensor_base().defined()) return false;
  for (int at = 1; at < iterator.ntensors(); ++at) {
    const at::OperandInfo& operand = iterator.operand(at);
    if (operand.original_tensor_base().defined() &&
        (call.varying.value ||
         !operand.original_tensor().unsafeGetTensorImpl()->is_wrapped_number()))
      steps.push_back(copy_step(operand.tensor(), operand.original_tensor()));
  }
  return true;
}

template <class Kernel, class Meta, class... Parameters>
bool lower_as(const Call& call, Steps& steps, void (Meta::* /*meta*/)(Parameters...)) {
  if (call.inputs().size() != sizeof...(Parameters)) return false;
  const auto kernel = std::make_shared<Planned<Kernel>>();
  kernel->out = call.results[0].toTensor();
  for (const c10::IValue& input : call.inputs()) kernel->arguments.emplace_back(input);
  return [&]<size_t... At>(std::index_sequence<At...>) {
    const std::vector<Argument>& given = kernel->arguments;
    if (!(given[At].is<std::remove_cvref_t<Parameters>>() && ...)) return false;
    if constexpr (std::derived_from<Kernel, at::TensorIteratorBase>) {
      kernel->meta(given[At].operator Parameters()...);
      if (!add_casts(call, *kernel, steps)) return false;
      if (append(steps, keeping(short_rows_step(call, *kernel), kernel))) return true;
    }
    if (const auto& [at, value] = call.varying; value && !call.arguments[at].isTensor()) {
      steps.emplace_back([kernel, at, value] {
        kernel->arguments[at] = Argument(value());
        return true;
      });
    }
    steps.emplace_back([kernel] {
      kernel->impl(kernel->arguments[At].operator Parameters()..., kernel->out);
      return true;
    });
    return true;
  }(std::index_sequence_for<Parameters...>());
}

/// Lowers a call to the first of `Kernels` that takes its arguments.
template <class... Kernels>
bool any_of(const Call& call, Steps& steps) {
  return (lower_as<Kernels>(call, steps, &Kernels::meta) || ...);
}

using Lowering = bool (*)(const Call&, Steps&);

const std::map<std::string_view, Lowering>& lowerings() {
  using namespace at::native;
#define KERNEL(name) {#name, any_of<structured_##name##_out>}
#define COMPARISON(name) \
  {#name, any_of<structured_##name##_Scalar_out, structured_##name##_Tensor_out>}
#define CLAMP(name)                                                        \
  {                                                                        \
    #name, any_of<structured_##name##_out, structured_##name##_Tensor_out> \
  }
  // clang-format off
  static const std::map<std::string_view, Lowering> table{
      KERNEL(addcdiv), KERNEL(addcmul), KERNEL(atanh), KERNEL(bitwise_and), KERNEL(bitwise_not),
      KERNEL(bitwise_or), KERNEL(ceil), KERNEL(cos), KERNEL(div), KERNEL(elu), KERNEL(erf),
      KERNEL(erfinv), KERNEL(exp), KERNEL(expm1), KERNEL(floor), KERNEL(leaky_relu), KERNEL(log),
      KERNEL(log1p), KERNEL(maximum), KERNEL(minimum), KERNEL(mish), KERNEL(mul), KERNEL(neg),
      KERNEL(reciprocal), KERNEL(round), KERNEL(rsqrt), KERNEL(sigmoid), KERNEL(sign),
      KERNEL(silu), KERNEL(sin), KERNEL(softplus), KERNEL(special_erfcx), KERNEL(sqrt), KERNEL(sub),
      KERNEL(tanh), KERNEL(trunc), KERNEL(elu_backward), KERNEL(leaky_relu_backward),
      KERNEL(sigmoid_backward), KERNEL(silu_backward), KERNEL(softplus_backward),
      KERNEL(tanh_backward), KERNEL(threshold_backward),
      COMPARISON(eq), COMPARISON(ge), COMPARISON(gt), COMPARISON(le),
      COMPARISON(lt), COMPARISON(ne), CLAMP(clamp), CLAMP(clamp_max), CLAMP(clamp_min),
      {"add", any_of<structured_ufunc_add_CPU>},
      {"gelu", any_of<structured_gelu_out_cpu>},
      {"gelu_backward", any_of<structured_gelu_backward_out_cpu>},
      {"lerp", any_of<structured_lerp_Scalar, structured_lerp_Tensor>},
      {"pow", any_of<structured_pow_Tensor_Scalar_out>},
      {"_softmax", any_of<structured_softmax_cpu_out>},
      {"_log_softmax", any_of<structured_log_softmax_cpu_out>}};
  // clang-format on
#undef KERNEL
#undef COMPARISON
#undef CLAMP
  return table;
}

}  // namespace

bool lower_pointwise(const Call& call, Steps& steps) {
  // For other dtypes, such as half precision, `impl` may change the plan and so can run only once.
  bool is_usual = call.results.size() == 1 && call.results[0].isTensor();
  for (const auto* values : {&call.arguments, &call.results}) {
    for (const c10::IValue& value : *values) {
      for_each_tensor(value, [&](const Tensor& tensor) {
        const at::ScalarType dtype = tensor.scalar_type();
        is_usual = is_usual && tensor.numel() > 0 &&
                   (dtype == at::kFloat || dtype == at::kDouble || dtype == at::kLong ||
                    dtype == at::kInt || dtype == at::kByte || dtype == at::kBool);
      });
    }
  }
  if (!is_usual) return false;
  const auto found = lowerings().find(call.name());
  return found != lowerings().end() ? found->second(call, steps)
                                    : append(steps, unplanned_step(call));
}

}  // namespace tensorgrove::capture
