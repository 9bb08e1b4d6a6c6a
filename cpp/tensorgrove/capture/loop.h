#pragma once

#include <ATen/TensorIterator.h>

#include <array>
#include <utility>

#include "tensorgrove/capture/kernels.h"

namespace tensorgrove::capture {

/// The elements of N tensors of one shape, the first being the output, as rows with known
/// addresses.
template <size_t N>
struct Loop {
  explicit Loop(const at::TensorIteratorBase& iterator) {
    const auto add_rows = [&](char** data, const int64_t* steps, int64_t size, int64_t row_count) {
      for (int64_t row = 0; row < row_count; ++row) {
        std::array<char*, N>& starts = rows.emplace_back();
        for (size_t at = 0; at < N; ++at) starts[at] = data[at] + (row * steps[N + at]);
      }
      std::copy_n(steps, N, strides.begin());
      count = size;
    };
    iterator.serial_for_each(at::TensorIteratorBase::loop2d_t(add_rows), {0, iterator.numel()});
  }

  std::vector<std::array<char*, N>> rows;
  /// In bytes, between the elements of a row.
  std::array<int64_t, N> strides{};
  int64_t count = 0;
};

/// Broadcasts `inputs` to `output`. They may have any dtypes.
at::TensorIterator iterator_over(const Tensor& output, c10::ArrayRef<Tensor> inputs);

/// A step that calls `function(output, inputs...)` with references to each element in turn. They
/// have the types `T`.
template <class... T, class Function>
Step each_element(const at::TensorIteratorBase& iterator, Function function) {
  return [&]<size_t... At>(std::index_sequence<At...>) -> Step {
    Loop<sizeof...(T)> loop(iterator);
    if (loop.count >= 8 && ((loop.strides[At] == sizeof(T)) && ...)) {
      return [loop = std::move(loop), function] {
        const int64_t count = loop.count;
        for (const auto row : loop.rows) {
#pragma omp simd
          for (int64_t i = 0; i < count; ++i) function(reinterpret_cast<T*>(row[At])[i]...);
        }
        return true;
      };
    }
    return [loop = std::move(loop), function] {
      const int64_t count = loop.count;
      const auto strides = loop.strides;
      for (const auto row : loop.rows) {
        for (int64_t i = 0; i < count; ++i)
          function(*reinterpret_cast<T*>(row[At] + (i * strides[At]))...);
      }
      return true;
    };
  }(std::index_sequence_for<T...>());
}

/// Returns `make(T())` for the one of `Types` that is `dtype`, and an empty step if none is.
template <class... Types, class Make>
Step for_dtype(at::ScalarType dtype, Make make) {
  Step step;
  ((dtype == c10::CppTypeToScalarType<Types>::value ? void(step = make(Types())) : void()), ...);
  return step;
}

/// `step`, which then owns `held`, the memory behind its addresses. An empty step stays empty.
template <class Held>
Step keeping(Step step, Held held) {
  if (!step) return {};
  return [step = std::move(step), held = std::move(held)] { return step(); };
}

/// Appends `step` unless it is empty, and returns whether it did.
inline bool append(Steps& steps, Step step) {
  if (!step) return false;
  steps.push_back(std::move(step));
  return true;
}

}  // namespace tensorgrove::capture
