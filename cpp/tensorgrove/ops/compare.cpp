#include "tensorgrove/ops/compare.h"

namespace tensorgrove {
namespace {

/// One comparison of two trees, or of a tree with one operand for all its leaves.
class Comparer {
 public:
  explicit Comparer(Comparison comparison, leaf::Operand common = {}, bool spans_batch = false)
      : comparison_(comparison), common_(std::move(common)), spans_batch_(spans_batch) {}

  /// `other` is undefined when there is a common operand.
  Value compare(const Value& value, const Value& other, const Trail& trail) const {
    if (value.is_nested()) return compare_entries(value.node(), other, trail);
    if (other.defined() && (other.is_nested() || value.is_tensor() != other.is_tensor())) {
      return filled(value.shape());
    }
    if (value.is_tensor()) {
      return leaf::naming_entry("compare", trail, [&] {
        return leaf::compare(router_, value.tensor(),
                             other.defined() ? other.tensor() : common_for(value), comparison_);
      });
    }
    if (!other.defined()) return filled(value.shape());
    const ObjectArray right = as_non_tensor(other.node()).array();
    if (!right.is_uniform() && !same_shape(value.shape(), other.shape()))
      return filled(value.shape());
    return leaf::compare(as_non_tensor(value.node()).array(), right, comparison_);
  }

 private:
  TensorDict compare_entries(const TensorDict& td, const Value& other, const Trail& trail) const {
    if (other.defined() && !other.is_nested()) {
      fail(ErrorKind::Type, "compare: entry ", trail, " is a tensordict on one side and ",
           other.description(), " on the other");
    }
    Entries entries = td->entries();
    const Entries others = other.defined() ? other.node()->entries() : entries.blank();
    check_has_keys(entries, others, trail);
    check_has_keys(others, entries, trail);
    Header header = td->header;
    header.names = {};
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      Value result = compare(entries.value(i), *others.find_matching(entries, i), here);
      if (!starts_with(result.shape(), header.batch)) {
        fail(ErrorKind::Runtime, "compare: entry ", here, " gives shape ", result.shape(),
             ", which does not start with the batch size ", ShapeRef(header.batch));
      }
      if (result.is_tensor())
        result = leaf::to(router_, result.tensor(), {.device = header.device});
      entries.value(i) = std::move(result);
    }
    return make_node(std::move(header), std::move(entries));
  }

  static void check_has_keys(const Entries& entries, const Entries& wanted, const Trail& trail) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (entries.find_matching(wanted, i) == nullptr) {
        fail(ErrorKind::Key, "compare: key ", Trail(trail, wanted.key(i)),
             " is in only one of the tensordicts");
      }
    }
  }

  /// The common operand, with trailing dimensions added so that it lines up with the batch.
  leaf::Operand common_for(const Value& value) const {
    const auto* tensor = std::get_if<Tensor>(&common_);
    if (tensor == nullptr || !spans_batch_) return common_;
    Shape shape = to_shape(tensor->sym_sizes());
    shape.resize(value.shape().size(), SymInt(1));
    return tensor->reshape_symint(shape);
  }

  /// The result for things that cannot be equal.
  Tensor filled(ShapeRef shape) const {
    return leaf::zeros(router_, pinned(shape), at::kBool, {})
        .fill_(comparison_ == Comparison::NotEqual);
  }

  leaf::Router router_;
  Comparison comparison_;
  leaf::Operand common_;
  bool spans_batch_;
};

TensorDict compare_root(const Comparer& comparer, const TensorDict& td, const Value& other) {
  if (!Value(td).is_nested())
    fail(ErrorKind::Type, "compare: expected a tensordict, got non-tensor data");
  return comparer.compare(td, other, Trail()).node();
}

}  // namespace

TensorDict compare(const TensorDict& td, const Value& other, Comparison comparison) {
  if (!other.is_tensor()) return compare_root(Comparer(comparison), td, other);
  Tensor operand = other.tensor();
  const bool spans_batch = operand.dim() > 0 && td.dim() > 0;
  if (spans_batch) {
    if (std::cmp_greater(operand.dim(), td.dim()) ||
        !broadcasts_to(operand.sym_sizes(), td.batch_size())) {
      fail(ErrorKind::Runtime, "compare: a tensor of shape ", operand.sym_sizes(),
           " does not broadcast to the batch size ", ShapeRef(td.batch_size()));
    }
    operand = operand.expand_symint(td.batch_size());
  }
  return compare_root(Comparer(comparison, operand, spans_batch), td, {});
}

TensorDict compare(const TensorDict& td, const at::Scalar& other, Comparison comparison) {
  return compare_root(Comparer(comparison, other), td, {});
}

}  // namespace tensorgrove
