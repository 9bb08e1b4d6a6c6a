#include "tensorgrove/ops/create.h"

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

using leaf::Destination;

Tensor make(const leaf::Operator& operation, c10::SmallVector<HostArg, 3> args,
            const Creation& creation) {
  if (creation.fill) {
    const at::ScalarType own = std::get<Tensor>(args.front()).scalar_type();
    leaf::check_holds(creation.dtype.value_or(own), *creation.fill);
    args.emplace_back(*creation.fill);
  }
  auto keywords = creation.keywords;
  if (creation.dtype) keywords.push_back({.name = "dtype", .value = *creation.dtype});
  if (creation.device) keywords.push_back({.name = "device", .value = *creation.device});
  const Tensor made = operation(leaf::Router(), args, keywords);
  return creation.requires_grad ? made.requires_grad_() : made;
}

/// `td` with its first `rank` batch dimensions replaced by `batch`.
TensorDict create_below(const char* name, const TensorDict& td, size_t rank, ShapeRef batch,
                        const Creation& creation) {
  const leaf::Operator operation(name);
  const auto on_tensor = [&](const Tensor& tensor) {
    TORCH_CHECK(std::cmp_greater_equal(tensor.dim(), rank),
                "the tensor was resized and lost batch dimensions");
    return make(operation, {tensor, ShapeRef(concat(batch, tensor.sym_sizes().slice(rank)))},
                creation);
  };
  const auto on_objects = [&](const ObjectArray& array) {
    const c10::DimVector sizes =
        pinned(concat(batch, to_shape(c10::IntArrayRef(array.layout().sizes).slice(rank))));
    if (array.listed().empty()) return ObjectArray(array.front(), sizes);
    return ObjectArray(Object(), sizes).listing(DimSet::first(sizes.size()));
  };
  const auto on_lazy = [&](const TensorDict& stack) {
    const Lazy lazy(stack);
    Header header = with_batch(lazy.header(), rank, batch, {});
    if (creation.device) header.device = creation.device;
    const bool stays = lazy.dim() >= rank;
    if (!stays && (!creation.empty_lazy || header.batch.empty()))
      return create_below(name, lazy.size() > 0 ? lazy[0] : dense(stack),
                          lazy.size() > 0 ? rank - 1 : rank, batch, creation);
    const size_t dim =
        stays ? lazy.dim() - rank + batch.size() : std::min(lazy.dim(), header.batch.size() - 1);
    std::vector<TensorDict> members(pinned(header.batch)[dim]);
    for (size_t at = 0; at < members.size(); ++at) {
      members[at] =
          creation.empty_lazy
              ? make_node({.batch = without_dim(header.batch, dim),
                           .device = header.device,
                           .tag = lazy.size() > 0 && !lazy[0]->is_lazy() ? lazy[0]->header.tag
                                                                         : Object()})
              : create_below(name, lazy[at], rank, batch, creation);
    }
    return make_lazy(std::move(members), dim, std::move(header));
  };
  return rebuild(td, {.op = name,
                      .tensor = on_tensor,
                      .objects = on_objects,
                      .lazy = on_lazy,
                      .rank = rank,
                      .batch = batch,
                      .names = batch.size() == rank ? Names(td->header.names.list(rank)) : Names(),
                      .device = creation.device});
}

ApplyOptions options_for(const char* name, const Creation& creation) {
  ApplyOptions options{.op = name};
  if (creation.device) options.device = creation.device;
  return options;
}

}  // namespace

TensorDict create(const char* name, const TensorDict& td, ShapeRef batch,
                  const Creation& creation) {
  check_sizes(name, batch);
  return create_below(name, td, td.dim(), batch, creation);
}

TensorDict create_like(const char* name, const TensorDict& td, const Creation& creation) {
  const leaf::Operator operation(name);
  const leaf::Router router;
  const bool is_plain_zeros = std::string_view(name) == "zeros_like" && creation.keywords.empty() &&
                              !creation.device && !creation.dtype && !creation.requires_grad &&
                              !creation.fill;
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    const Tensor& like = values[0].tensor();
    if (is_plain_zeros && router.direct(like) && leaf::worth_copying_directly(like.nbytes()) &&
        like.strides() == c10::IntArrayRef(Layout::contiguous(like.sizes()).strides))
      return leaf::zeros(router, like.sizes(), like.scalar_type(), {});
    return make(operation, {like}, creation);
  };
  return apply_op(td, {}, on_leaf, options_for(name, creation));
}

TensorDict new_tensor(const TensorDict& td, const Value& data, const Creation& creation) {
  const leaf::Router router;
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    const Value& source = data.is_tensor() ? data : values[0];
    const Value& like = values.back();
    if (!like.is_tensor())
      fail(ErrorKind::Type, "new_tensor: entry ", site.trail, " is ", like.description());
    const Destination destination{.device = creation.device.value_or(like.tensor().device()),
                                  .dtype = creation.dtype.value_or(like.tensor().scalar_type())};
    return leaf::clone(router, leaf::to(router, leaf::detach(router, source.tensor()), destination))
        .requires_grad_(creation.requires_grad);
  };
  ApplyOptions options = options_for("new_tensor", creation);
  if (data.is_node()) return apply_op(dense(data.node()), Value(dense(td)), on_leaf, options);
  options.batch = to_shape(data.shape());
  return apply_op(create("new_empty", td, {}), {}, on_leaf, options);
}

}  // namespace tensorgrove
