// Direct kernels for reductions of a contiguous tensor over adjacent dimensions.

#include <cmath>
#include <numeric>

#include "tensorgrove/capture/loop.h"

namespace tensorgrove::capture {
namespace {

constexpr int64_t kMostElements = 32768;
constexpr int64_t kTrialRows = 16;

/// The input seen as `[outer, size, inner]`, of which `size` is reduced.
struct Reduced {
  int64_t outer = 1, size = 1, inner = 1;

  /// Calls `action` with the position of each result, and that of the first element behind it.
  void for_each(const auto& action) const {
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t at = 0; at < inner; ++at) action((row * inner) + at, (row * size * inner) + at);
    }
  }
};

/// `dims` is one dimension or a list. None and an empty list stand for all.
std::optional<Reduced> reduced(const Tensor& input, const c10::IValue& dims) {
  std::vector<int64_t> list;
  if (dims.isInt()) list = {dims.toInt()};
  if (dims.isIntList()) list = dims.toIntVector();
  if (list.empty() || input.dim() == 0) return Reduced{.size = input.numel()};
  for (int64_t& dim : list) dim = c10::maybe_wrap_dim(dim, input.dim());
  const auto [first, last] = std::ranges::minmax(list);
  if (last - first + 1 != std::ssize(list)) return std::nullopt;
  const c10::IntArrayRef sizes = input.sizes();
  return Reduced{.outer = c10::multiply_integers(sizes.slice(0, first)),
                 .size = c10::multiply_integers(sizes.slice(first, list.size())),
                 .inner = c10::multiply_integers(sizes.slice(last + 1))};
}

template <class T>
T* memory(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<T*>(const_cast<std::byte*>(leaf::bytes(tensor)))
                          : nullptr;
}

Step quantifier(bool is_all, const Tensor& input, const Tensor& out, Reduced shape) {
  return [=, flags = memory<uint8_t>(input), results = memory<bool>(out)] {
    shape.for_each([&](int64_t result, int64_t first) {
      int64_t count = 0;
#pragma omp simd reduction(+ : count)
      for (int64_t at = 0; at < shape.size; ++at) count += flags[first + (at * shape.inner)];
      results[result] = is_all ? count == shape.size : count > 0;
    });
    return true;
  };
}

/// Either of `values` and `positions` may be undefined.
template <class T, class Better>
Step extreme(const Tensor& input, const Tensor& values, const Tensor& positions, Reduced shape,
             const Step& boxed) {
  return [=, x = memory<T>(input), best = memory<T>(values), where = memory<int64_t>(positions)] {
    bool is_usual = true;
    shape.for_each([&](int64_t result, int64_t first) {
      T value = x[first];
      int64_t position = 0;
      for (int64_t at = 0; at < shape.size; ++at) {
        const T other = x[first + (at * shape.inner)];
        // ATen's choice between NaNs, and between 0 and -0, depends on its vector width.
        if constexpr (std::is_floating_point_v<T>)
          is_usual &= !std::isnan(other) && !(other == 0 && std::signbit(other));
        position = Better()(other, value) ? at : position;
        value = Better()(other, value) ? other : value;
      }
      if (best != nullptr) best[result] = value;
      if (where != nullptr) where[result] = position;
    });
    return is_usual || boxed();
  };
}

Step extreme(bool is_max, const Tensor& input, const Tensor& values, const Tensor& positions,
             Reduced shape, const Step& boxed) {
  return for_dtype<float, double, int64_t>(input.scalar_type(), [&]<class T>(T) {
    return is_max ? extreme<T, std::greater<>>(input, values, positions, shape, boxed)
                  : extreme<T, std::less<>>(input, values, positions, shape, boxed);
  });
}

/// Adds `count` values that lie `stride` apart, with four running sums.
template <class T>
T interleaved_sum(const T* x, int64_t count, int64_t stride) {
  std::array<T, 4> sums{};
  const int64_t whole = count - (count % 4);
  for (int64_t at = 0; at < whole; ++at) sums[at % 4] += x[at * stride];
  for (int64_t at = whole; at < count; ++at) sums[0] += x[at * stride];
  return ((sums[0] + sums[1]) + sums[2]) + sums[3];
}

/// Sums short rows in the order of ATen's kernel, which has vectors of `lanes` elements.
template <class T>
Step row_sums(const Tensor& input, const Tensor& out, Reduced shape, int64_t lanes) {
  return [=, x = memory<T>(input), sums = memory<T>(out), vectors = shape.size / lanes] {
    shape.for_each([&](int64_t result, int64_t first) {
      const T* row = x + first;
      T sum = vectors == 0 ? interleaved_sum(row, shape.size, 1)
                           : std::accumulate(row + (vectors * lanes), row + shape.size, T{0});
      for (int64_t lane = 0; lane < lanes && vectors > 0; ++lane)
        sum += interleaved_sum(row + lane, vectors, lanes);
      sums[result] = sum;
    });
    return true;
  };
}

Step sum(const Tensor& input, const Tensor& out, Reduced shape) {
  constexpr int64_t kLongestRow = 128;
  if (shape.inner != 1 || shape.size > kLongestRow || input.dtype() != out.dtype()) return {};
  return for_dtype<float, double>(input.scalar_type(), [&]<class T>(T) -> Step {
    for (const int64_t vector_bytes : {32, 16}) {
      const int64_t lanes = vector_bytes / int64_t{sizeof(T)};
      const auto compare = [&] {
        const Tensor rows =
            arbitrary_like(leaf::allocate({kTrialRows, shape.size}, input.scalar_type()));
        const Tensor sums = leaf::allocate({kTrialRows}, input.scalar_type());
        row_sums<T>(rows, sums, {.outer = kTrialRows, .size = shape.size}, lanes)();
        return sums.equal(rows.sum(-1)) && sums[0].equal(rows[0].sum());
      };
      if (is_verified({shape.size, lanes, sizeof(T)}, compare))
        return row_sums<T>(input, out, shape, lanes);
    }
    return {};
  });
}

/// On the CPU, ATen's mean is its sum and then a division.
Step division(const Tensor& out, int64_t count) {
  return for_dtype<float, double>(out.scalar_type(), [&]<class T>(T) {
    return each_element<T>(iterator_over(out, {}), [by = static_cast<T>(count)](T& x) { x /= by; });
  });
}

Step mean(const Tensor& input, const Tensor& out, Reduced shape) {
  const auto direct = [](const Tensor& from, const Tensor& to, Reduced form) -> Step {
    Step add = sum(from, to, form);
    if (!add) return {};
    return [add = std::move(add), divide = division(to, form.size)] { return add() && divide(); };
  };
  const Tensor rows = leaf::allocate({kTrialRows, shape.size}, input.scalar_type());
  const Tensor means = leaf::allocate({kTrialRows}, input.scalar_type());
  Step step = direct(input, out, shape);
  const Step trial = step ? direct(rows, means, {.outer = kTrialRows, .size = shape.size}) : Step();
  const auto compare = [&] {
    rows.copy_(arbitrary_like(rows));
    return trial() && means.equal(rows.mean(-1)) && means[0].equal(rows[0].mean());
  };
  return trial && is_verified({shape.size, input.element_size()}, compare) ? step : Step();
}

}  // namespace

bool lower_reduction(const Call& call, const Step& boxed, Steps& steps) {
  constexpr std::array<std::string_view, 12> kNames{"_is_all_true", "all", "amax",   "amin",
                                                    "aminmax",      "any", "argmax", "argmin",
                                                    "max",          "min", "mean",   "sum"};
  const std::string_view name = call.name();
  if (std::ranges::count(kNames, name) == 0) return false;
  const c10::ArrayRef<c10::IValue> in = call.inputs();
  const Tensor& input = in[0].toTensor();
  const c10::IValue dims = in.size() > 1 ? in[1] : c10::IValue();
  const Tensor& out = call.results.front().toTensor();
  const Tensor& last = call.results.back().toTensor();
  // `sum(input, dtype)` has a number there that is no dimension.
  const bool has_dims = dims.isIntList() || (dims.isInt() && name != "sum" && name != "mean");
  if ((!has_dims && !dims.isNone()) || !input.is_contiguous() || !out.is_contiguous() ||
      !last.is_contiguous() || input.numel() == 0 || input.numel() > kMostElements)
    return false;
  const std::optional<Reduced> shape = reduced(input, dims);
  if (!shape || out.numel() != shape->outer * shape->inner) return false;
  if (name == "sum") return append(steps, sum(input, out, *shape));
  if (name == "mean") return append(steps, mean(input, out, *shape));
  if (name == "all" || name == "any" || name == "_is_all_true") {
    return input.scalar_type() == at::kBool &&
           append(steps, quantifier(name != "any", input, out, *shape));
  }
  if (name == "aminmax") {
    return append(steps, extreme(false, input, out, {}, *shape, boxed)) &&
           append(steps, extreme(true, input, last, {}, *shape, boxed));
  }
  const bool is_max = name.ends_with("max");
  if (name.starts_with("arg")) return append(steps, extreme(is_max, input, {}, out, *shape, boxed));
  return append(
      steps, extreme(is_max, input, out, call.results.size() > 1 ? last : Tensor(), *shape, boxed));
}

}  // namespace tensorgrove::capture
