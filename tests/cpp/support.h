#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "tensorgrove/tensorgrove.h"

namespace tensorgrove {

/// 0, 1, 2 and so on, in the given shape.
inline Tensor counting(c10::IntArrayRef sizes) {
  return at::arange(c10::multiply_integers(sizes), at::kFloat).view(sizes);
}

inline Tensor positions(c10::IntArrayRef values) { return at::tensor(values); }

inline std::vector<int64_t> batch_of(const TensorDict& td) {
  const c10::DimVector sizes = pinned(td.batch_size());
  return {sizes.begin(), sizes.end()};
}

inline std::vector<std::string> key_texts(const TensorDict& td) {
  std::vector<std::string> keys;
  for (const Item& item : leaves(td)) keys.push_back(item.path.join("."));
  return keys;
}

using Sizes = std::vector<int64_t>;
using Texts = std::vector<std::string>;
using Numbers = std::vector<double>;

inline Numbers numbers_in(const Tensor& tensor) {
  const Tensor flat = tensor.to(at::kDouble).flatten().contiguous();
  return {flat.const_data_ptr<double>(), flat.const_data_ptr<double>() + flat.numel()};
}

/// Whether `action` throws an Error of that kind whose message contains `words`.
inline testing::AssertionResult fails(ErrorKind kind, std::string_view words,
                                      c10::function_ref<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind &&
        std::string_view(error.what()).find(words) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "another error: " << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

/// Batch size [4, 3], with "a" of that shape and ("n", "b") with two features.
inline TensorDict sample() {
  return make_tensordict({{"a", counting({4, 3})}, {{"n", "b"}, counting({4, 3, 2})}}, {4, 3});
}

}  // namespace tensorgrove
