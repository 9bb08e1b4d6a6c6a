#include "tensorgrove/leaf/jagged.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/_nested_tensor_from_tensor_list_ops.h>
#include <c10/core/GradMode.h>

#include "tensorgrove/core/aten.h"

namespace tensorgrove::leaf {
namespace {

/// A jagged tensor like `like` that has no rows.
Tensor no_rows(const Tensor& like) {
  if (!is_jagged(like)) return nest({}, at::kStrided);
  const Tensors parts = parts_of(like);
  return from_parts(like, {parts[0].narrow(jagged_dim(like) - 1, 0, 0), parts[1].new_zeros({1})});
}

Tensor row_in(const Tensors& parts, int64_t dim, int64_t row) {
  const int64_t start = parts[1][row].item().toLong();
  const int64_t length =
      parts.size() > 2 ? parts[2][row].item().toLong() : parts[1][row + 1].item().toLong() - start;
  return parts[0].narrow(dim - 1, start, length);
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  if (!tensor.is_nested()) return to_shape(tensor.sym_sizes());
  Shape shape;
  if (is_jagged(tensor)) {
    for (const SymInt& size : tensor.sym_sizes()) {
      const bool varies = size.is_heap_allocated() && size.toSymNodeImplUnowned()->is_nested_int();
      shape.push_back(varies ? SymInt(kRagged) : size);
    }
    return shape;
  }
  const at::native::NestedTensorImpl* impl = at::native::get_nested_tensor_impl(tensor);
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    shape.push_back(impl->opt_size(dim).value_or(kRagged));
  return shape;
}

int64_t jagged_dim(const Tensor& tensor) {
  const Shape shape = shape_of(tensor);
  return std::ranges::find(shape, SymInt(kRagged)) - shape.begin();
}

Tensor jagged(const Tensor& values, const Tensor& offsets, const Tensor& lengths, int64_t dim) {
  if (has_jagged_layout()) {
    return call_host("torch.nested.nested_tensor_from_jagged",
                     {values, offsets, lengths.defined() ? HostArg(lengths) : HostArg()},
                     {{"jagged_dim", SymInt(dim)}});
  }
  std::vector<Tensor> rows;
  for (int64_t row = 0; row + 1 < offsets.numel(); ++row) {
    const int64_t start = offsets[row].item().toLong();
    const Tensor length = lengths.defined() ? lengths[row] : offsets[row + 1].sub(start);
    rows.push_back(values.narrow(dim - 1, start, length.item().toLong()));
  }
  return nest(rows, at::kStrided);
}

std::vector<Tensor> rows_of(const Tensor& tensor) {
  if (!is_jagged(tensor)) return tensor.unbind(0);
  const Tensors rows = host.call("unbind", {tensor}, {});
  return {rows.begin(), rows.end()};
}

Tensor nest(at::TensorList rows, at::Layout layout) {
  if (layout == at::kStrided)
    return at::_ops::_nested_tensor_from_tensor_list::call(rows, {}, {}, {}, {});
  if (!has_jagged_layout()) fail(ErrorKind::NotImplemented, "the jagged layout needs Python");
  return call_host("torch.nested.as_nested_tensor", {rows}, {{"layout", layout}});
}

Tensor jagged_row(const Tensor& tensor, int64_t row) {
  if (!is_jagged(tensor)) return call_host("select", {tensor, SymInt(0), SymInt(row)});
  return row_in(parts_of(tensor), jagged_dim(tensor), row);
}

std::vector<Tensor> rows_at(const Tensor& tensor, const Tensor& positions) {
  const Tensor picks = positions.cpu().contiguous();
  const auto count = static_cast<size_t>(shape_of(tensor).front().guard_int(__FILE__, __LINE__));
  // Cutting all rows at once is quicker for each. It also makes one autograd node, where a node for
  // each row would make the backward pass quadratic.
  const bool is_recorded = tensor.requires_grad() && c10::GradMode::is_enabled();
  const bool cuts_all =
      std::cmp_greater(4 * picks.numel(), count) || (is_recorded && picks.numel() > 1);
  const std::vector<Tensor> all = cuts_all ? rows_of(tensor) : std::vector<Tensor>();
  const Tensors parts = !cuts_all && is_jagged(tensor) ? parts_of(tensor) : Tensors();
  const int64_t dim = parts.empty() ? 0 : jagged_dim(tensor);
  return c10::fmap(c10::IntArrayRef(picks.const_data_ptr<int64_t>(), picks.numel()),
                   [&](int64_t position) {
                     const auto row = static_cast<int64_t>(wrap_dim("index", position, count));
                     if (cuts_all) return all[row];
                     return parts.empty() ? tensor.select(0, row) : row_in(parts, dim, row);
                   });
}

Tensor slice_rows(const Tensor& tensor, const Slice& range) {
  const int64_t start = range.start->guard_int(__FILE__, __LINE__);
  const int64_t stop = range.stop->guard_int(__FILE__, __LINE__);
  const Tensors parts = parts_of(tensor);
  if (range.step != 1 || parts.size() != 2)
    return take_rows(tensor, aten::make<at::_ops::arange_start_step>({}, start, stop, range.step));
  const Tensor offsets = parts[1].slice(0, start, stop + 1);
  const int64_t first = offsets[0].item().toLong();
  const Tensor values = parts[0].slice(jagged_dim(tensor) - 1, first, offsets[-1].item().toLong());
  return from_parts(tensor, {values, offsets.sub(first)});
}

Tensor take_rows(const Tensor& tensor, const Tensor& positions) {
  const std::vector<Tensor> picked = rows_at(tensor, positions);
  return picked.empty() ? no_rows(tensor) : nest(picked, tensor.layout());
}

Tensor cat_rows(at::TensorList parts) {
  std::vector<Tensor> rows;
  for (const Tensor& part : parts) std::ranges::move(rows_of(part), std::back_inserter(rows));
  return rows.empty() ? no_rows(parts.front()) : nest(rows, parts.front().layout());
}

Tensors parts_of(const Tensor& tensor) {
  if (!is_jagged(tensor)) return {tensor};
  Tensors parts{call_host("values", {tensor}), call_host("offsets", {tensor})};
  parts.append(host.call("lengths", {tensor}, {}));
  return parts;
}

Tensor from_parts(const Tensor& like, c10::ArrayRef<Tensor> parts) {
  if (!is_jagged(like)) return parts.front();
  return jagged(parts[0], parts[1], parts.size() > 2 ? parts[2] : Tensor(), jagged_dim(like));
}

}  // namespace tensorgrove::leaf
