#include "tensorgrove/tables/nulls.h"

#include <cmath>

#include "tensorgrove/core/aten.h"

namespace tensorgrove {
namespace {

constexpr double kFirstInexact = 0x1p53;

Tensor filled(const Tensor& numbers, Tensor valid) {
  const bool has_nan = numbers.is_floating_point() || numbers.is_complex();
  while (valid.dim() < numbers.dim()) valid = valid.unsqueeze(-1);
  if (has_nan)
    return aten::where(valid, numbers,
                       aten::full({}, std::nan(""), at::kDouble).to(numbers.dtype()));
  // torch has few operators for uint16 to uint64, so zero the bytes instead.
  const Tensor bytes = numbers.contiguous().unsqueeze(-1).view(at::kByte);
  return bytes.mul(valid.unsqueeze(-1)).view(numbers.scalar_type()).squeeze(-1);
}

}  // namespace

bool has_nulls(const Tensor& valid) { return valid.defined() && !valid.all().item<bool>(); }

void fail_nulls(const Path& column, const Tensor& valid, std::string_view reason) {
  const Tensor positions = valid.logical_not().nonzero();
  fail(ErrorKind::Value, "column ", column, " has ", positions.size(0),
       " null value(s), the first at position ", positions[0][0].item<int64_t>(), reason,
       R"(. Pass nulls="fill" to fill them, or nulls="mask" to get a mask of them too.)");
}

Tensor fill_nulls(const Path& column, const Tensor& numbers, const Tensor& valid, Nulls nulls) {
  if (!has_nulls(valid)) return numbers;
  if (nulls == Nulls::Raise || (nulls == Nulls::Widen && numbers.scalar_type() == at::kBool))
    fail_nulls(column, valid);
  Tensor result = filled(numbers, valid);
  if (nulls != Nulls::Widen || !at::isIntegralType(numbers.scalar_type(), false)) return result;
  result = result.to(at::kDouble);
  if (result.abs().ge(kFirstInexact).any().item<bool>())
    fail_nulls(column, valid, ", and integers of 2^53 or more, which a float column would round");
  return filled(result, valid);
}

}  // namespace tensorgrove
