#include "tensorgrove/specs/discrete.h"

#include <array>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

using Form = DiscreteSpec::Form;

at::ScalarType default_dtype(Form form) {
  if (form == Form::Binary) return at::kChar;
  return form == Form::OneHot || form == Form::MultiOneHot ? at::kBool : at::kLong;
}

Tensor one_count(int64_t n) {
  const OutsideTrace outside;
  return aten::scalar_tensor(n, at::kLong);
}

c10::DimVector followed_by(c10::IntArrayRef sizes, int64_t last) {
  c10::DimVector result(sizes);
  result.push_back(last);
  return result;
}

/// Whether the dtype holds every whole number up to `largest` exactly.
bool can_hold(at::ScalarType dtype, int64_t largest) {
  // Floats hold some even numbers beyond their last odd one, so test two neighbours.
  const Tensor last = constant({std::max<int64_t>(largest - 1, 0), largest});
  return last.to(dtype).to(at::kLong).equal(last);
}

}  // namespace

DiscreteSpec::DiscreteSpec(Form form, const Tensor& counts, c10::IntArrayRef shape,
                           const SpecOptions& options)
    : Spec(shape, options.device.value_or(at::kCPU), options.dtype.value_or(default_dtype(form))),
      form_(form) {
  const OutsideTrace outside(counts);
  Tensor given = counts.to(at::kCPU, at::kLong);
  if (counts.numel() == 0 || counts.is_floating_point() || given.min().item<int64_t>() < 1) {
    fail(ErrorKind::Value, class_name(), ": the number of options must be a positive integer");
  }
  if (form == Form::MultiCategorical && !shape.empty() && shape.back() == kRagged)
    fail(ErrorKind::Value, "MultiCategorical: the last size of ", shape, " cannot vary");
  const auto most = given.max().item<int64_t>();
  if (form == Form::MultiCategorical) {
    if (shape.empty() || !broadcasts_to(given.sym_sizes(), to_shape(sample_shape()))) {
      fail(ErrorKind::Value, "MultiCategorical: nvec has shape ", given.sizes(),
           ", which does not broadcast to ", shape);
    }
    nvec_ = given.expand(sample_shape())
                .clone(at::MemoryFormat::Contiguous)
                .to(this->options().device());
    given = given.reshape({-1, given.dim() == 0 ? 1 : given.size(-1)})[0].expand({shape.back()});
  }
  given = given.contiguous();
  counts_.assign(given.const_data_ptr<int64_t>(), given.const_data_ptr<int64_t>() + given.numel());
  if (is_one_hot() && (shape.empty() || shape.back() != c10::sum_integers(counts_))) {
    fail(ErrorKind::Value, class_name(), ": the shape ", shape, " must end in ",
         c10::sum_integers(counts_), ", the number of options");
  }
  if (!is_one_hot() && !can_hold(scalar_type(), most - 1)) {
    fail(ErrorKind::Value, class_name(), ": ", dtype_name(scalar_type()), " cannot tell ", most,
         " options apart");
  }
}

void DiscreteSpec::refit(c10::IntArrayRef shape, const SpecOptions& options) {
  DiscreteSpec fitted(form_, nvec_.defined() ? nvec_ : constant(counts()), shape, options);
  fitted.update_mask(mask_);
  counts_ = fitted.counts_;
  nvec_ = fitted.nvec_;
  mask_ = fitted.mask_;
}

std::string_view DiscreteSpec::class_name() const {
  constexpr std::array<std::string_view, 5> kNames{"Categorical", "Binary", "OneHot",
                                                   "MultiCategorical", "MultiOneHot"};
  return kNames.at(static_cast<size_t>(form_));
}

c10::IntArrayRef DiscreteSpec::rows() const {
  return c10::IntArrayRef(shape_).slice(0, shape_.size() - (is_one_hot() || is_multi() ? 1 : 0));
}

void DiscreteSpec::check_same_counts_in_all_rows(const char* op) const {
  const OutsideTrace outside(nvec_);
  if (nvec_.defined() && !nvec_.cpu().eq(constant(counts())).all().is_nonzero()) {
    fail(ErrorKind::Value, op, ": needs a MultiCategorical whose nvec is the same in all rows");
  }
}

void DiscreteSpec::update_mask(const Tensor& mask) {
  if (!mask.defined()) {
    mask_.reset();
    return;
  }
  check_same_counts_in_all_rows("mask");
  if (mask.scalar_type() != at::kBool)
    fail(ErrorKind::Value, "mask: expected bool, got ", dtype_name(mask.scalar_type()));
  const c10::DimVector sizes = followed_by(rows(), c10::sum_integers(counts_));
  if (mask.sizes() == c10::IntArrayRef(sizes) && mask.device() == device_) {
    mask_ = mask;
    return;
  }
  // A mask over a grid, such as a board, has the options of one choice in several dimensions.
  for (const size_t lead : {rows().size(), size_t{0}}) {
    const bool is_grid = counts_.size() == 1 && std::cmp_greater(mask.dim(), lead + 1) &&
                         mask.size(-1) != counts_.front() &&
                         mask.sizes().slice(0, lead) == rows().slice(0, lead) &&
                         c10::multiply_integers(mask.sizes().slice(lead)) == counts_.front();
    if (is_grid) return update_mask(mask.flatten(static_cast<int64_t>(lead)));
  }
  // A Categorical of shape [..., 1] usually comes with a mask of shape [..., n].
  const bool lacks_unit =
      !rows().empty() && rows().back() == 1 && std::cmp_equal(mask.dim(), rows().size());
  const Tensor given = lacks_unit ? mask.unsqueeze(-2) : mask;
  if (std::cmp_greater(given.dim(), sizes.size()) ||
      !broadcasts_to(given.sym_sizes(), to_shape(sizes))) {
    fail(ErrorKind::Runtime, "mask: the shape ", mask.sizes(), " does not broadcast to ",
         c10::IntArrayRef(sizes));
  }
  mask_ = given.to(options().device()).expand(sizes);
}

Ref<DiscreteSpec> DiscreteSpec::to_categorical_spec() const {
  if (!is_one_hot()) return Ref(const_cast<DiscreteSpec*>(this));
  const SpecOptions options{.device = device_};
  Ref<DiscreteSpec> spec =
      is_multi()
          ? multi_categorical(constant(counts()), followed_by(rows(), std::ssize(counts_)), options)
          : categorical(counts_.front(), rows(), options);
  spec->update_mask(mask_);
  return spec;
}

Ref<DiscreteSpec> DiscreteSpec::to_one_hot_spec() const {
  if (is_one_hot()) return Ref(const_cast<DiscreteSpec*>(this));
  check_same_counts_in_all_rows("to_one_hot_spec");
  const c10::DimVector sizes = followed_by(rows(), c10::sum_integers(counts_));
  auto spec = make_ref<DiscreteSpec>(is_multi() ? Form::MultiOneHot : Form::OneHot,
                                     constant(counts()), sizes, SpecOptions{.device = device_});
  spec->update_mask(mask_);
  return spec;
}

TensorDict DiscreteSpec::parameters() const {
  const bool last_is_fixed = is_one_hot() || (is_multi() && mask_.defined());
  TensorDict parameters = make_node({.batch = to_shape(sample_shape())});
  if (last_is_fixed) parameters->header.batch.pop_back();
  if (nvec_.defined()) set(parameters, "nvec", nvec_);
  if (mask_.defined()) set(parameters, "mask", mask_);
  return parameters;
}

Ref<Spec> DiscreteSpec::own_rebuilt(const TensorDict& parameters,
                                    const leaf::Destination& destination) const {
  Tensor nvec = nvec_.defined() ? parameters.tensor("nvec") : constant(counts());
  c10::DimVector sizes = pinned(parameters.batch_size());
  if (is_one_hot()) sizes.push_back(shape_.back());
  if (nvec_.defined()) sizes = nvec.dim() == 0 ? c10::DimVector{1} : c10::DimVector(nvec.sizes());
  if (nvec.numel() == 0) nvec = one_count(1);
  auto spec =
      make_ref<DiscreteSpec>(form_, nvec, with_dynamic_sizes(sizes), options_at(destination));
  spec->update_mask(parameters.get("mask").tensor());
  return spec;
}

bool DiscreteSpec::equals(const Spec& other) const {
  const auto* discrete = dynamic_cast<const DiscreteSpec*>(&other);
  return discrete != nullptr && counts_ == discrete->counts_ && Spec::equals(other);
}

std::string DiscreteSpec::repr() const {
  std::vector<std::string> boxes;
  for (const int64_t count : counts_) boxes.push_back(c10::str("CategoricalBox(n=", count, ")"));
  return describe(is_multi() ? "BoxList(boxes=[" + c10::Join(", ", boxes) + "])" : boxes.front(),
                  "discrete");
}

Ref<DiscreteSpec> categorical(int64_t n, c10::IntArrayRef shape, const SpecOptions& options) {
  return make_ref<DiscreteSpec>(Form::Categorical, one_count(n), shape, options);
}

Ref<DiscreteSpec> binary(c10::IntArrayRef shape, const SpecOptions& options) {
  return make_ref<DiscreteSpec>(Form::Binary, one_count(2), shape, options);
}

Ref<DiscreteSpec> one_hot(int64_t n, std::optional<c10::IntArrayRef> shape,
                          const SpecOptions& options) {
  const int64_t width = std::max<int64_t>(n, 0);
  return make_ref<DiscreteSpec>(Form::OneHot, one_count(n), shape.value_or(c10::IntArrayRef(width)),
                                options);
}

Ref<DiscreteSpec> multi_categorical(const Tensor& nvec, std::optional<c10::IntArrayRef> shape,
                                    const SpecOptions& options) {
  const Tensor counts = nvec.dim() == 0 ? nvec.unsqueeze(0) : nvec;
  return make_ref<DiscreteSpec>(Form::MultiCategorical, counts, shape.value_or(counts.sizes()),
                                options);
}

Ref<DiscreteSpec> multi_one_hot(c10::IntArrayRef nvec, std::optional<c10::IntArrayRef> shape,
                                const SpecOptions& options) {
  const int64_t width = std::max<int64_t>(c10::sum_integers(nvec), 0);
  return make_ref<DiscreteSpec>(Form::MultiOneHot, constant(nvec),
                                shape.value_or(c10::IntArrayRef(width)), options);
}

}  // namespace tensorgrove
