#include "tensorgrove/capture/short_rows.h"

#include <cmath>
#include <limits>

namespace tensorgrove::capture {
namespace {

constexpr int64_t kLongestRow = 64;
constexpr int64_t kMostRows = 4096;

using Iterator = at::TensorIteratorBase;

template <class In, class Function>
Step unary(const Iterator& iterator, Function function) {
  using Out = std::invoke_result_t<Function, In>;
  return each_element<Out, In>(iterator, [=](Out& out, In x) { out = function(x); });
}

template <class In, class Function>
Step binary(const Iterator& iterator, Function function) {
  using Out = std::invoke_result_t<Function, In, In>;
  return each_element<Out, In, In>(iterator, [=](Out& out, In x, In y) { out = function(x, y); });
}

template <class T>
Step comparison(std::string_view name, const Iterator& iterator) {
  if (name == "eq") return binary<T>(iterator, std::equal_to<T>());
  if (name == "ne") return binary<T>(iterator, std::not_equal_to<T>());
  if (name == "lt") return binary<T>(iterator, std::less<T>());
  if (name == "le") return binary<T>(iterator, std::less_equal<T>());
  if (name == "gt") return binary<T>(iterator, std::greater<T>());
  return name == "ge" ? binary<T>(iterator, std::greater_equal<T>()) : Step();
}

template <class T>
Step arithmetic(const Call& call, const Iterator& iterator) {
  const std::string_view name = call.name();
  const c10::ArrayRef<c10::IValue> in = call.inputs();
  if (name == "mul") return binary<T>(iterator, std::multiplies<T>());
  if ((name != "add" && name != "sub") || in[2].toScalar().toDouble() != 1) return {};
  return name == "add" ? binary<T>(iterator, std::plus<T>()) : binary<T>(iterator, std::minus<T>());
}

template <class T>
Step on_reals(const Call& call, const Iterator& iterator) {
  const std::string_view name = call.name();
  const c10::ArrayRef<c10::IValue> in = call.inputs();
  if (name == "div") return binary<T>(iterator, std::divides<T>());
  if (name == "neg") return unary<T>(iterator, std::negate<T>());
  if (name == "pow" && in[1].toScalar().toDouble() == 2)
    return unary<T>(iterator, [](T x) { return x * x; });
  if (!name.starts_with("clamp") || iterator.ninputs() != 1) return arithmetic<T>(call, iterator);
  const auto bound = [&](size_t at, T otherwise) {
    return at < in.size() && in[at].isScalar() ? in[at].toScalar().to<T>() : otherwise;
  };
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const T low = name == "clamp_max" ? -kInfinity : bound(1, -kInfinity);
  const T high = bound(name == "clamp_max" ? 1 : 2, kInfinity);
  if (std::isnan(low) || std::isnan(high)) return {};
  return unary<T>(iterator, [=](T x) {
    const T raised = x < low ? low : x;
    return raised > high ? high : raised;
  });
}

/// `name` ends in "and", "or" or "not". Flags are taken as bytes, which the compiler can vectorise.
Step on_flags(std::string_view name, const Iterator& iterator) {
  if (name.ends_with("_and"))
    return binary<uint8_t>(iterator, [](uint8_t x, uint8_t y) -> uint8_t { return x & y; });
  if (name.ends_with("_or"))
    return binary<uint8_t>(iterator, [](uint8_t x, uint8_t y) -> uint8_t { return x | y; });
  if (!name.ends_with("_not")) return {};
  return unary<uint8_t>(iterator, [](uint8_t x) { return static_cast<uint8_t>(x ^ 1U); });
}

}  // namespace

Step short_rows_step(const Call& call, const Iterator& iterator) {
  const int64_t length = iterator.ndim() > 0 ? iterator.shape()[0] : 1;
  if (length > kLongestRow || iterator.numel() / length > kMostRows) return {};
  const at::ScalarType dtype = iterator.input_dtype();
  for (int at = 1; at < iterator.ninputs(); ++at) {
    if (iterator.input_dtype(at) != dtype) return {};
  }
  if (iterator.dtype() == at::kBool && dtype != at::kBool) {
    return for_dtype<float, double, int64_t>(
        dtype, [&]<class T>(T) { return comparison<T>(call.name(), iterator); });
  }
  if (iterator.dtype() != dtype) return {};
  if (dtype == at::kBool) return on_flags(call.name(), iterator);
  // Unsigned, since torch's integers wrap around.
  if (dtype == at::kLong) return arithmetic<uint64_t>(call, iterator);
  return for_dtype<float, double>(dtype, [&]<class T>(T) { return on_reals<T>(call, iterator); });
}

Step unplanned_step(const Call& call) {
  const std::string_view name = call.name();
  if (name != "abs" && !name.starts_with("logical_")) return {};
  const Tensor& out = call.results[0].toTensor();
  std::vector<Tensor> inputs;
  for (const c10::IValue& input : call.inputs()) {
    if (inputs.emplace_back(input.toTensor()).dtype() != out.dtype()) return {};
  }
  if (out.numel() > kLongestRow * kMostRows) return {};
  const at::TensorIterator iterator = iterator_over(out, inputs);
  if (name != "abs") return out.scalar_type() == at::kBool ? on_flags(name, iterator) : Step();
  return for_dtype<float, double>(out.scalar_type(), [&]<class T>(T) {
    return unary<T>(iterator, [](T x) { return std::abs(x); });
  });
}

}  // namespace tensorgrove::capture
