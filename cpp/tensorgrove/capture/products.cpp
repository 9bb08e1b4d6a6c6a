// The direct kernel for matrix products: the call that ATen makes to the BLAS inside LibTorch.

#include <dlfcn.h>

#include "tensorgrove/capture/loop.h"
#include "tensorgrove/capture/modes.h"

namespace tensorgrove::capture {
namespace {

/// Above this many multiplications, the cost of a boxed call no longer matters.
constexpr int64_t kMostProducts = 4'194'304;

/// A matrix as BLAS takes it: by columns, and perhaps to be transposed.
struct Matrix {
  char transposes;
  int leading;
};

std::optional<Matrix> by_columns(const Tensor& matrix) {
  const auto rows = static_cast<int>(matrix.size(0));
  const auto columns = static_cast<int>(matrix.size(1));
  if (matrix.stride(0) > INT32_MAX || matrix.stride(1) > INT32_MAX) return std::nullopt;
  if (matrix.stride(0) == 1 && matrix.stride(1) >= rows)
    return Matrix{'n', columns == 1 ? rows : static_cast<int>(matrix.stride(1))};
  if (matrix.stride(1) == 1 && matrix.stride(0) >= columns)
    return Matrix{'t', rows == 1 ? columns : static_cast<int>(matrix.stride(0))};
  return std::nullopt;
}

/// `out = left @ right`, or `out += left @ right` if it `adds`. `out` is contiguous.
template <class T>
Step product(const Tensor& out, const Tensor& left, const Tensor& right, bool adds) {
  using Gemm = void(const char*, const char*, const int*, const int*, const int*, const T*,
                    const T*, const int*, const T*, const int*, const T*, T*, const int*);
  static auto* const gemm =
      reinterpret_cast<Gemm*>(dlsym(RTLD_DEFAULT, sizeof(T) == 4 ? "sgemm_" : "dgemm_"));
  // Rows of `out` are columns of its transpose, the product of the transposes in reverse order.
  const bool is_column = out.size(1) == 1;
  const Tensor first = is_column ? left : right.t();
  const Tensor second = is_column ? right : left.t();
  const std::optional<Matrix> a = by_columns(first);
  const std::optional<Matrix> b = by_columns(second);
  if (gemm == nullptr || !a || !b) return {};
  const auto m = static_cast<int>(first.size(0));
  const auto k = static_cast<int>(first.size(1));
  const auto n = static_cast<int>(second.size(1));
  return [=, x = first.const_data_ptr<T>(), y = second.const_data_ptr<T>(),
          z = out.mutable_data_ptr<T>(), one = T{1}, kept = static_cast<T>(adds)] {
    gemm(&a->transposes, &b->transposes, &m, &n, &k, &one, x, &a->leading, y, &b->leading, &kept, z,
         &m);
    return true;
  };
}

Step any_product(const Tensor& out, const Tensor& left, const Tensor& right, bool adds) {
  return for_dtype<float, double>(out.scalar_type(),
                                  [&]<class T>(T) { return product<T>(out, left, right, adds); });
}

}  // namespace

bool lower_product(const Call& call, Steps& steps) {
  const bool adds = call.name() == "addmm";
  const c10::ArrayRef<c10::IValue> in = call.inputs();
  if (adds ? in.size() != 5 : call.name() != "mm" || in.size() != 2) return false;
  if (adds &&
      (in[3].toScalar().toComplexDouble() != 1.0 || in[4].toScalar().toComplexDouble() != 1.0))
    return false;
  const Tensor& out = call.results[0].toTensor();
  const Tensor& left = in[adds ? 1 : 0].toTensor();
  const Tensor& right = in[adds ? 2 : 1].toTensor();
  const int64_t work = out.numel() * left.size(1);
  if (!out.is_contiguous() || work == 0 || work > kMostProducts) return false;
  Step step = any_product(out, left, right, adds);
  const auto compare = [&] {
    const Tensor a = arbitrary_like(left);
    const Tensor b = arbitrary_like(right);
    const Tensor c = arbitrary_like(out);
    const Tensor expected = adds ? c.addmm(a, b) : a.mm(b);
    return any_product(c, a, b, adds)() && c.equal(expected);
  };
  if (!step || span_of(left) + span_of(right) > kMostProducts ||
      !is_verified(
          {out.size(0), out.size(1), left.size(1), left.stride(0), left.stride(1), right.stride(0),
           right.stride(1), out.element_size(), adds, Modes().matmul_precision},
          compare))
    return false;
  if (adds && !call.writes(0)) steps.push_back(copy_step(out, in[0].toTensor()));
  return append(steps, std::move(step));
}

}  // namespace tensorgrove::capture
