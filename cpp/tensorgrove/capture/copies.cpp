// Direct kernels for operators that move, cast or pick values without arithmetic.

#include <c10/util/Load.h>

#include "tensorgrove/capture/loop.h"

namespace tensorgrove::capture {
namespace {

/// Above this many elements, ATen's blocked and threaded loops make up for its set-up cost.
constexpr int64_t kMostElements = 32768;

/// Returns `make(T())` for an integer type with the size of `tensor`'s elements.
template <class Make>
Step for_size(const Tensor& tensor, Make make) {
  if (tensor.element_size() == 1) return make(uint8_t{});
  if (tensor.element_size() == 4) return make(uint32_t{});
  return tensor.element_size() == 8 ? make(uint64_t{}) : Step();
}

Step direct_copy(const Tensor& target, const Tensor& source) {
  const bool casts = target.dtype() != source.dtype();
  if (!casts && target.sizes() == source.sizes() && target.is_non_overlapping_and_dense() &&
      (target.strides() == source.strides() || (target.is_contiguous() && source.is_contiguous())))
    return copy_step(leaf::mutable_bytes(target), leaf::bytes(source), target.nbytes());
  if (target.numel() > kMostElements) return {};
  const at::TensorIterator iterator = iterator_over(target, source);
  if (!casts) {
    return for_size(target, [&]<class T>(T) {
      return each_element<T, T>(iterator, [](T& out, T x) { out = x; });
    });
  }
  return for_dtype<float, double, int64_t, bool>(target.scalar_type(), [&]<class To>(To) {
    return for_dtype<float, double, int64_t, uint8_t, bool>(source.scalar_type(), [&]<class From>(
                                                                                      From) {
      return each_element<To, From>(iterator, [](To& out, From x) { out = static_cast<To>(x); });
    });
  });
}

Tensor constant(const at::Scalar& value, const Tensor& like) {
  return leaf::allocate({}, like.scalar_type()).fill_(value);
}

bool lower_where(const Tensor& out, const Tensor& mask, const std::array<Tensor, 2>& given,
                 Steps& steps) {
  if (mask.scalar_type() != at::kBool || out.element_size() == 2 || out.element_size() > 8)
    return false;
  std::array sides = given;
  for (Tensor& side : sides) {
    if (side.dtype() == out.dtype()) continue;
    const Tensor cast = leaf::allocate(side.sizes(), out.scalar_type());
    steps.push_back(copy_step(cast, side));
    side = cast;
  }
  const at::TensorIterator iterator = iterator_over(out, {mask, sides[0], sides[1]});
  Step choose = for_size(out, [&]<class T>(T) {
    return each_element<T, bool, T, T>(
        iterator, [](T& result, bool picks, T yes, T no) { result = picks ? yes : no; });
  });
  return append(steps, keeping(std::move(choose), sides));
}

bool lower_cat(const Tensor& out, const std::vector<Tensor>& parts, int64_t dim, Steps& steps) {
  int64_t start = 0;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    steps.push_back(copy_step(out.narrow(dim, start, part.size(dim)), part));
    start += part.size(dim);
  }
  return true;
}

/// `step` if all `positions` are below `count`. The operator itself reports one that is not.
Step within_range(const Tensor& positions, int64_t count, Step step, const Step& boxed) {
  if (!step || positions.scalar_type() != at::kLong) return {};
  const Loop<1> loop(at::TensorIteratorConfig().add_const_input(positions).build());
  return [=, step = std::move(step)] {
    for (const auto [row] : loop.rows) {
      for (int64_t i = 0; i < loop.count; ++i) {
        const auto at = c10::load<int64_t>(row + (i * loop.strides[0]));
        if (at < 0 || at >= count) return boxed();
      }
    }
    return step();
  };
}

/// For each of `positions`, the element of `tensor` that it would pick along `dim` if it were 0.
Tensor first_along(const Tensor& tensor, int64_t dim, const Tensor& positions) {
  c10::DimVector strides(tensor.strides());
  strides[c10::maybe_wrap_dim(dim, tensor.dim())] = 0;
  return tensor.as_strided(positions.sizes(), strides);
}

Step gather(const Tensor& out, const Tensor& source, int64_t dim, const Tensor& positions,
            const Step& boxed) {
  if (source.dim() == 0 || source.dim() != positions.dim()) return {};
  const auto iterator = iterator_over(out, {first_along(source, dim, positions), positions});
  Step step = for_size(out, [&]<class T>(T) {
    return each_element<T, T, int64_t>(
        iterator, [stride = source.stride(dim)](T& result, const T& first, int64_t at) {
          result = (&first)[at * stride];
        });
  });
  return within_range(positions, source.size(dim), std::move(step), boxed);
}

/// Sets the elements of `target` at `positions` along `dim` to `value`.
Step scatter(const Tensor& target, int64_t dim, const Tensor& positions, const at::Scalar& value,
             const Step& boxed) {
  if (target.dim() == 0 || target.dim() != positions.dim()) return {};
  const auto iterator = iterator_over(first_along(target, dim, positions), positions);
  Step step = for_size(target, [&]<class T>(T) {
    const T bits = c10::load<T>(leaf::bytes(constant(value, target)));
    return each_element<T, int64_t>(iterator,
                                    [stride = target.stride(dim), bits](T& first, int64_t at) {
                                      (&first)[at * stride] = bits;
                                    });
  });
  return within_range(positions, target.size(dim), std::move(step), boxed);
}

Step fill(const Tensor& target, const at::Scalar& value) {
  const Tensor source = constant(value, target);
  return keeping(direct_copy(target, source), source);
}

Step assertion(const Tensor& flag, const Step& boxed) {
  if (flag.scalar_type() != at::kBool) return {};
  return [boxed, value = leaf::bytes(flag)] { return std::to_integer<bool>(*value) || boxed(); };
}

}  // namespace

at::TensorIterator iterator_over(const Tensor& output, c10::ArrayRef<Tensor> inputs) {
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(false).check_all_same_dtype(false).resize_outputs(false);
  config.add_owned_output(output);
  for (const Tensor& input : inputs) config.add_owned_const_input(input);
  return config.build();
}

Step copy_step(const Tensor& target, const Tensor& source) {
  if (Step step = direct_copy(target, source)) return step;
  return [target, source] {
    const c10::impl::ExcludeDispatchKeyGuard untracked(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    target.copy_(source);
    return true;
  };
}

bool lower_copy(const Call& call, const Step& boxed, Steps& steps) {
  const std::string_view name = call.name();
  const c10::ArrayRef<c10::IValue> in = call.inputs();
  if (name == "_assert_async") return append(steps, assertion(in[0].toTensor(), boxed));
  if (call.results.size() != 1 || !call.results[0].isTensor()) return false;
  const Tensor& out = call.results[0].toTensor();
  const bool is_in_place = !in.empty() && call.writes(0);
  if (!out.defined() || out.numel() == 0) return false;
  if (name == "copy" && is_in_place) return append(steps, direct_copy(out, in[1].toTensor()));
  if (name == "cat") return lower_cat(out, in[0].toTensorVector(), in[1].toInt(), steps);
  if (out.numel() > kMostElements) return false;
  if (name == "zero") return append(steps, fill(out, 0));
  if (name == "fill" && in[1].isScalar()) return append(steps, fill(out, in[1].toScalar()));
  if (name == "where" && in.size() == 3 && in[1].isTensor() && in[2].isTensor())
    return lower_where(out, in[0].toTensor(), {in[1].toTensor(), in[2].toTensor()}, steps);
  if (name == "masked_fill" && in[2].isScalar()) {
    return lower_where(out, in[1].toTensor(), {constant(in[2].toScalar(), out), in[0].toTensor()},
                       steps);
  }
  if (name == "gather" && in[1].isInt())
    return append(steps, gather(out, in[0].toTensor(), in[1].toInt(), in[2].toTensor(), boxed));
  if (name == "scatter" && in.size() == 4 && in[1].isInt() && in[3].isScalar()) {
    Step set = scatter(out, in[1].toInt(), in[2].toTensor(), in[3].toScalar(), boxed);
    if (set && !is_in_place) steps.push_back(copy_step(out, in[0].toTensor()));
    return append(steps, std::move(set));
  }
  if (name != "one_hot" || in[1].toInt() < 0) return false;
  Step set = scatter(out, -1, in[0].toTensor().unsqueeze(-1), 1, boxed);
  return set && append(steps, fill(out, 0)) && append(steps, std::move(set));
}

}  // namespace tensorgrove::capture
