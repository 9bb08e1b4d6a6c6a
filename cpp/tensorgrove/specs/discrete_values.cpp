#include <ATen/Dispatch.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/draw.h"
#include "tensorgrove/specs/narrowing.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

/// Where each choice's options start in a mask or a one-hot vector.
Tensor starts_of(c10::IntArrayRef counts, at::Device device) {
  const Tensor sizes = constant(counts);
  return leaf::upload(sizes.cumsum(0).sub(sizes), device);
}

Tensor with_last_size(const Tensor& tensor, c10::IntArrayRef like) {
  c10::DimVector sizes(like);
  sizes.back() = tensor.size(-1);
  return tensor.expand(sizes);
}

}  // namespace

Tensor DiscreteSpec::limits(at::Device device) const {
  return leaf::upload(nvec_.defined() ? nvec_ : constant(counts()), device);
}

Tensor DiscreteSpec::to_positions(const Tensor& value) const {
  if (!is_one_hot()) return (is_multi() ? value : value.unsqueeze(-1)).to(at::kLong);
  if (value.dim() == 0 || value.size(-1) != shape_.back()) {
    fail(ErrorKind::Runtime, "a one-hot value must end in a dimension of size ", shape_.back(),
         ", got shape ", value.sizes());
  }
  std::vector<Tensor> choices =
      (value.scalar_type() == at::kBool ? value.to(at::kByte) : computable(value))
          .split_with_sizes(counts_, -1);
  for (Tensor& choice : choices) choice = choice.argmax(-1);
  return aten::stack(choices, -1);
}

Tensor DiscreteSpec::from_positions(const Tensor& positions) const {
  if (!is_one_hot()) return (is_multi() ? positions : positions.squeeze(-1)).to(scalar_type());
  c10::DimVector sizes(positions.sizes());
  sizes.back() = shape_.back();
  return positions.new_zeros(sizes, at::kBool)
      .scatter_(-1, positions.add(starts_of(counts_, positions.device())), 1)
      .to(scalar_type());
}

Tensor DiscreteSpec::allowed(const Tensor& positions) const {
  const at::Device device = positions.device();
  return with_last_size(mask_.to(device), positions.sizes())
      .gather(-1, positions.add(starts_of(counts_, device)));
}

Tensor DiscreteSpec::rand_positions(c10::IntArrayRef sizes) const {
  const at::TensorOptions as_long = options().dtype(at::kLong);
  std::vector<Tensor> choices;
  if (mask_.defined()) {
    for (const Tensor& part : mask_.split_with_sizes(counts_, -1)) {
      // In a traced program, `multinomial` makes this check.
      if (!is_tracing() && !part.any(-1).all().is_nonzero())
        fail(ErrorKind::Runtime, "rand: the mask allows no option of some choice");
      c10::DimVector full(sizes);
      full.push_back(part.size(-1));
      choices.push_back(part.expand(full)
                            .reshape({-1, full.back()})
                            .to(at::kFloat)
                            .multinomial(1)
                            .reshape(sizes));
    }
  } else if (nvec_.defined()) {
    c10::DimVector full(sizes);
    full.push_back(shape_.back());
    return aten::rand(full, options().dtype(at::kDouble)).mul(nvec_).to(at::kLong);
  } else {
    for (const int64_t count : counts_) choices.push_back(aten::randint(count, sizes, as_long));
  }
  return aten::stack(choices, -1);
}

bool DiscreteSpec::draw_allowed(std::span<int64_t> positions) const {
  const int64_t options = counts_.front();
  if (!leaf::is_cpu_memory(mask_) || !mask_.is_contiguous() || mask_.scalar_type() != at::kBool ||
      mask_.numel() != c10::multiply_integers(rows()) * options || positions.empty())
    return false;
  const bool* allows = mask_.const_data_ptr<bool>();
  for (int64_t start = 0; start < mask_.numel(); start += options) {
    if (std::count(allows + start, allows + start + options, true) == 0) return false;
  }
  // Match `multinomial`, which picks the option with the smallest exponential draw. That grows with
  // the uniform draw, so only a new minimum needs a logarithm.
  c10::SmallVector<double, 64> draws(options);
  for (int64_t start = 0; int64_t& position : positions) {
    draw::uniform(draws);
    float best = -1;
    double least = 1;
    for (int64_t option = 0; option < options; ++option) {
      if (!allows[start + option] || draws[option] >= least) continue;
      least = draws[option];
      const float score = 1 / static_cast<float>(-std::log1p(-least));
      if (score > best) std::tie(best, position) = std::pair(score, option);
    }
    start = (start + options) % mask_.numel();
  }
  return true;
}

bool DiscreteSpec::rand_into(std::byte* out, int64_t count) const {
  const at::ScalarType type = scalar_type();
  const bool is_simple = type == at::kLong || type == at::kBool || type == at::kChar ||
                         type == at::kInt || type == at::kFloat;
  if (!is_simple || is_multi() || is_dynamic()) return false;
  const int64_t width = is_one_hot() ? counts_.front() : 1;
  c10::SmallVector<int64_t, 16> positions(count * c10::multiply_integers(rows()));
  if (!mask_.defined()) {
    draw::integers(counts_.front(), positions);
  } else if (!draw_allowed(positions)) {
    return false;
  }
  AT_DISPATCH_ALL_TYPES_AND(at::kBool, type, "rand", [&] {
    auto* choice = reinterpret_cast<scalar_t*>(out);
    for (const int64_t position : positions) {
      if (is_one_hot()) {
        std::fill_n(choice, width, scalar_t{0});
        choice[position] = 1;
      } else {
        *choice = static_cast<scalar_t>(position);
      }
      choice += width;
    }
  });
  return true;
}

Value DiscreteSpec::own_rand(c10::IntArrayRef lead) const {
  if (Tensor sample = rand_directly(lead); sample.defined()) return sample;
  c10::DimVector sizes = sample_shape(lead);
  sizes.resize(lead.size() + rows().size());
  return from_positions(rand_positions(sizes));
}

bool DiscreteSpec::own_is_in(const Value& value) const {
  if (!has_form(value) || (rows().size() < shape_.size() && value.shape().back() != shape_.back()))
    return false;
  const Tensor positions = to_positions(value.tensor());
  const bool in_range =
      positions.ge(0).logical_and(positions.lt(limits(positions.device()))).all().is_nonzero();
  return in_range && from_positions(positions).equal(value.tensor()) &&
         (!mask_.defined() || allowed(positions).all().is_nonzero());
}

Value DiscreteSpec::own_project(const Value& value) const {
  Tensor tensor = computable(fitting_tensor("project", value).detach());
  const at::Device device = tensor.device();
  if (is_one_hot()) {
    if (mask_.defined())
      tensor = tensor.to(at::kDouble).masked_fill(mask_.to(device).logical_not(), -INFINITY);
  } else if (tensor.is_floating_point()) {
    tensor = tensor.to(at::kDouble).nan_to_num().round().clamp(-1, 0x1p62);
  }
  Tensor positions = to_positions(tensor).clamp_min(0).minimum(limits(device).sub(1));
  if (mask_.defined()) {
    const Tensor kept = allowed(positions);
    if (!kept.all().is_nonzero()) {
      positions =
          aten::where(kept, positions,
                      rand_positions(positions.sizes().slice(0, positions.dim() - 1)).to(device));
    }
  }
  return from_positions(positions);
}

Value DiscreteSpec::own_encode(const Value& raw) const {
  if (!is_one_hot()) return Spec::own_encode(raw);
  const Tensor& given = as_tensor("encode", raw);
  const Tensor whole = narrowed(given, at::kLong);
  if (!whole.defined()) fail(ErrorKind::Runtime, "encode: a position must be a whole number");
  const Tensor positions = (is_multi() ? whole : whole.unsqueeze(-1)).to(options().device());
  if (positions.dim() == 0 || positions.size(-1) != std::ssize(counts_)) {
    fail(ErrorKind::Runtime, "encode: expected ", counts_.size(),
         " positions in the last dimension, got shape ", given.sizes());
  }
  if (positions.lt(0).logical_or(positions.ge(limits(positions.device()))).any().is_nonzero()) {
    fail(ErrorKind::Assertion, "encode: a position lies outside the spec's ", counts(), " options");
  }
  return from_positions(positions);
}

Value DiscreteSpec::own_decode(const Value& value) const {
  if (!is_one_hot()) return value;
  const Tensor positions = to_positions(as_tensor("decode", value));
  return is_multi() ? positions : positions.squeeze(-1);
}

}  // namespace tensorgrove
