#include "tensorgrove/specs/spec.h"

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/compare.h"
#include "tensorgrove/ops/reduce.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove {
namespace {

bool covers(c10::IntArrayRef spec, ShapeRef value) {
  return spec.size() <= value.size() && std::equal(spec.rbegin(), spec.rend(), value.rbegin(),
                                                   [](int64_t own, const SymInt& size) {
                                                     return own == 1 || own == kRagged ||
                                                            size == own;
                                                   });
}

}  // namespace

SpecHost spec_host;

Spec::Spec(c10::IntArrayRef shape, std::optional<at::Device> device,
           std::optional<at::ScalarType> dtype)
    : shape_(shape), device_(device), dtype_(dtype) {
  check_sizes("spec", to_shape(sample_shape()));
}

Value Spec::rand(c10::IntArrayRef lead) const {
  return overrides(SpecMethod::Rand) ? spec_host.call(*this, SpecMethod::Rand, {}, lead)
                                     : own_rand(lead);
}

Value Spec::full(c10::IntArrayRef lead, int64_t fill) const {
  const SpecMethod method = fill == 0 ? SpecMethod::Zero : SpecMethod::One;
  return (fill == 0 || fill == 1) && overrides(method) ? spec_host.call(*this, method, {}, lead)
                                                       : own_full(lead, fill);
}

bool Spec::is_in(const Value& value) const {
  if (!value.defined() || !overrides(SpecMethod::IsIn)) return own_is_in(value);
  return spec_host.call(*this, SpecMethod::IsIn, value, {}).tensor().is_nonzero();
}

Value Spec::project(const Value& value) const {
  return overrides(SpecMethod::Project) ? spec_host.call(*this, SpecMethod::Project, value, {})
                                        : own_project(value);
}

Value Spec::encode(const Value& raw) const {
  return overrides(SpecMethod::Encode) ? spec_host.call(*this, SpecMethod::Encode, raw, {})
                                       : own_encode(raw);
}

Value Spec::decode(const Value& value) const {
  return overrides(SpecMethod::Decode) ? spec_host.call(*this, SpecMethod::Decode, value, {})
                                       : own_decode(value);
}

bool Spec::overrides_any() const {
  for (int method = 0; method <= static_cast<int>(SpecMethod::TypeCheck); ++method) {
    if (overrides(static_cast<SpecMethod>(method))) return true;
  }
  return false;
}

bool Spec::overrides_within(SpecMethod method) const {
  bool found = overrides(method);
  for_each_child([&](const Spec& part) { found = found || part.overrides_within(method); });
  return found;
}

void Spec::mark_dynamic(c10::IntArrayRef lead) {
  for_each_child([&](Spec& part) { part.mark_dynamic(lead); });
  std::ranges::copy(lead, shape_.begin());
}

void Spec::visit(Visitor visitor) const {
  for_each_child([&](const Spec& part) { part.visit_as_child(visitor); });
}

bool Spec::has_overrides_of(const Spec& other) const {
  const bool mine = overrides_any();
  return mine == other.overrides_any() && (!mine || spec_host.are_of_one_class(*this, other));
}

void Spec::pass_class_to(const Spec& made) const {
  if (wrapper() != nullptr && made.wrapper() == nullptr && typeid(made) == typeid(*this))
    spec_host.inherit(*this, made);
}

Ref<Spec> Spec::rebuilt(const TensorDict& parameters, const leaf::Destination& destination) const {
  Ref<Spec> made = own_rebuilt(parameters, destination);
  if (made) pass_class_to(*made);
  return made;
}

void Spec::change_form(c10::IntArrayRef shape, std::optional<at::ScalarType> dtype) {
  const c10::DimVector sizes(shape);
  if (is_frozen_) {
    if (sizes == shape_ && dtype == dtype_) return;
    fail(ErrorKind::Runtime, "this ", class_name(),
         " spec belongs to an environment or a stack, so its shape and dtype are fixed. Change a "
         "clone, and put that in its place.");
  }
  if (const auto lead = c10::IntArrayRef(shape_).slice(0, pinned_rank_);
      !starts_with(to_shape(sizes), to_shape(lead))) {
    fail(ErrorKind::Value, "the shape ", shape, " does not start with ", lead,
         ", which is that of a Composite that holds this spec");
  }
  refit(sizes, {.dtype = dtype, .device = device_});
  shape_ = sizes;
  dtype_ = dtype;
}

void Spec::refit(c10::IntArrayRef /*shape*/, const SpecOptions& /*options*/) {
  fail(ErrorKind::Attribute, "the shape and dtype of a ", class_name(),
       " spec are those of its parts, and cannot be assigned");
}

c10::DimVector Spec::sample_shape(c10::IntArrayRef lead) const {
  c10::DimVector sizes(lead);
  for (const int64_t size : shape_) sizes.push_back(size == kRagged ? 1 : size);
  if (!lead.empty()) check_sizes("spec", to_shape(sizes));
  return sizes;
}

c10::DimVector Spec::with_dynamic_sizes(c10::DimVector sizes) const {
  for (size_t back = 1; back <= std::min(sizes.size(), shape_.size()); ++back) {
    int64_t& size = sizes[sizes.size() - back];
    if (size == 1 && shape_[shape_.size() - back] == kRagged) size = kRagged;
  }
  return sizes;
}

SpecOptions Spec::options_at(const leaf::Destination& destination) const {
  return {.dtype = destination.dtype ? destination.dtype : dtype_,
          .device = destination.device ? destination.device : device_};
}

Tensor Spec::rand_directly(c10::IntArrayRef lead) const {
  if (device_ != at::Device(at::kCPU) || is_dynamic() || !leaf::Router().can_allocate()) return {};
  const Tensor sample = leaf::allocate(sample_shape(lead), scalar_type());
  return rand_into(leaf::mutable_bytes(sample), c10::multiply_integers(lead)) ? sample : Tensor();
}

Value Spec::own_full(c10::IntArrayRef lead, int64_t fill) const {
  const Tensor zeros = leaf::zeros(leaf::Router(), sample_shape(lead), scalar_type(), device_);
  return fill == 0 ? zeros : zeros.fill_(fill);
}

bool Spec::has_form(const Value& value) const {
  return value.is_tensor() && value.tensor().scalar_type() == dtype_ &&
         covers(shape_, value.shape());
}

const Tensor& Spec::as_tensor(const char* op, const Value& value) const {
  if (!value.is_tensor())
    fail(ErrorKind::Type, op, ": a ", class_name(), " spec takes a tensor, got ",
         value.description());
  return value.tensor();
}

const Tensor& Spec::fitting_tensor(const char* op, const Value& value) const {
  if (!covers(shape_, as_tensor(op, value).sym_sizes())) {
    fail(ErrorKind::Runtime, op, ": the value's shape ", value.shape(),
         " does not end in the spec's, ", c10::IntArrayRef(shape_));
  }
  return value.tensor();
}

Value Spec::own_encode(const Value& raw) const {
  const Tensor cast = narrowed(as_tensor("encode", raw), scalar_type());
  if (!cast.defined())
    fail(ErrorKind::Runtime, "encode: the value does not fit ", dtype_name(scalar_type()));
  Tensor tensor = cast.to(options());
  const c10::IntArrayRef sizes = tensor.sizes();
  const auto fits = [](int64_t own, int64_t size) { return own == size || own == kRagged; };
  if (sizes.size() >= shape_.size() &&
      std::equal(shape_.rbegin(), shape_.rend(), sizes.rbegin(), fits))
    return tensor;
  if (tensor.numel() == c10::multiply_integers(shape_)) return tensor.reshape(shape_);
  if (c10::IntArrayRef(shape_).equals({1})) return tensor.unsqueeze(-1);
  fail(ErrorKind::Runtime, "encode: the value's shape ", sizes, " does not fit the spec's, ",
       c10::IntArrayRef(shape_));
}

bool Spec::equals(const Spec& other) const {
  if (shape_ != other.shape_ || device_ != other.device_ || dtype_ != other.dtype_ ||
      !has_overrides_of(other)) {
    return false;
  }
  if (class_name() != other.class_name()) {
    // A Bounded spec over the whole range of its dtype is an Unbounded one.
    const auto* box = dynamic_cast<const BoxSpec*>(this);
    const auto* their_box = dynamic_cast<const BoxSpec*>(&other);
    return box != nullptr && their_box != nullptr && box->low().equal(their_box->low()) &&
           box->high().equal(their_box->high());
  }
  const TensorDict mine = parameters();
  const TensorDict theirs = other.parameters();
  return mine->entries().keys() == theirs->entries().keys() &&
         all(compare(mine, theirs, Comparison::Equal));
}

std::string Spec::describe(const std::string& space, const std::string& domain) const {
  return indented(c10::str(class_name(), "(\nshape=torch.Size(", c10::IntArrayRef(shape_),
                           "),\nspace=", space, ",\ndevice=", device_ ? device_->str() : "None",
                           ",\ndtype=", dtype_ ? "torch." + dtype_name(*dtype_) : "None",
                           ",\ndomain=", domain, ")"));
}

std::string indented(const std::string& text) {
  std::string result;
  for (const char character : text) {
    result += character;
    if (character == '\n') result += "    ";
  }
  return result;
}

}  // namespace tensorgrove
