#include "tensorgrove/storage/ragged.h"

#include <ATen/ops/_nested_view_from_buffer_ops.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/storage/json_schema.h"

namespace tensorgrove::storage {
namespace {

std::vector<Tensor> rows_of(const Tensor& nested) {
  return nested.sym_size(0) == 0 ? std::vector<Tensor>() : leaf::rows_of(nested);
}

c10::IntArrayRef row(const Tensor& sizes, int64_t at) {
  return {sizes.const_data_ptr<int64_t>() + (at * sizes.size(1)),
          static_cast<size_t>(sizes.size(1))};
}

/// All rows as one flat tensor if they are adjacent in memory, and else undefined.
Tensor as_flat(c10::ArrayRef<Tensor> rows) {
  int64_t count = 0;
  for (const Tensor& part : rows) {
    if (!leaf::is_cpu_memory(part) || !part.is_contiguous() || !part.is_alias_of(rows[0]) ||
        part.storage_offset() != rows[0].storage_offset() + count)
      return {};
    count += part.numel();
  }
  return rows.empty() ? Tensor()
                      : leaf::over(rows[0].storage(), rows[0].storage_offset(), count,
                                   rows[0].scalar_type());
}

}  // namespace

Tensor row_sizes(const Tensor& nested) {
  const std::vector<Tensor> rows = rows_of(nested);
  Tensor sizes = leaf::allocate({std::ssize(rows), nested.dim() - 1}, at::kLong);
  auto* next = sizes.mutable_data_ptr<int64_t>();
  for (const Tensor& part : rows) next = std::ranges::copy(part.sizes(), next).out;
  return sizes;
}

int64_t count_elements(const Tensor& sizes) {
  if (sizes.dim() != 2 || sizes.dtype() != at::kLong || !leaf::is_cpu_memory(sizes) ||
      !sizes.is_contiguous() || sizes.size(1) > 64 || (sizes.size(1) == 0 && sizes.size(0) > 0))
    fail(ErrorKind::Value, "the sizes of rows must be a table of int64, with a line for each row");
  int64_t count = 0;
  for (int64_t at = 0; at < sizes.size(0); ++at) {
    const int64_t more = byte_count(row(sizes, at), at::kByte);
    if (more > INT64_MAX - count) fail(ErrorKind::Value, "the sizes of the rows are too large");
    count += more;
  }
  return count;
}

Tensor view_rows(const Tensor& flat, const Tensor& sizes) {
  if (count_elements(sizes) != flat.numel())
    fail(ErrorKind::Value, "rows of ", count_elements(sizes), " elements do not match ",
         flat.numel());
  if (sizes.size(0) == 0) return leaf::nest({}, at::kStrided).to(flat.scalar_type());
  const Tensor strides = leaf::allocate(sizes.sizes(), at::kLong);
  const Tensor offsets = leaf::allocate(sizes.size(0), at::kLong);
  int64_t offset = 0;
  for (int64_t at = 0; at < sizes.size(0); ++at) {
    const Layout layout = Layout::contiguous(row(sizes, at));
    std::ranges::copy(layout.strides, strides.mutable_data_ptr<int64_t>() + (at * sizes.size(1)));
    offsets.mutable_data_ptr<int64_t>()[at] = std::exchange(offset, offset + layout.numel());
  }
  // The table is copied, or a change to its file could send torch outside the values.
  return at::_ops::_nested_view_from_buffer::call(flat, sizes.clone(), strides, offsets);
}

Json describe_jagged(const Tensor& jagged) {
  const Shape shape = leaf::shape_of(jagged);
  Json::Array sizes;
  for (const SymInt& size : ShapeRef(shape).slice(1))
    sizes.push_back(tensorgrove::is_ragged(size) ? Json() : Json(size.expect_int()));
  return sizes;
}

Tensor jagged_rows(const Tensor& flat, const Tensor& sizes, const Json& description) {
  const Json::Array& given = description.items();
  const int64_t dim = std::ranges::find_if(given, &Json::is_null) - given.begin();
  if (dim == std::ssize(given) || std::ssize(given) != sizes.size(1))
    fail(ErrorKind::Value, "the shape of a jagged tensor does not fit its rows");
  c10::DimVector shape;
  for (const Json& size : given) shape.push_back(std::ssize(shape) == dim ? 0 : size.count());
  const Tensor offsets = leaf::allocate(sizes.size(0) + 1, at::kLong);
  auto* bounds = offsets.mutable_data_ptr<int64_t>();
  bounds[0] = 0;
  std::vector<Tensor> rows;
  for (int64_t at = 0, start = 0; at < sizes.size(0); ++at) {
    shape[dim] = row(sizes, at)[dim];
    if (row(sizes, at) != c10::IntArrayRef(shape) || shape[dim] > INT64_MAX - bounds[at])
      fail(ErrorKind::Value, "row ", at, " of a jagged tensor has the shape ", row(sizes, at));
    bounds[at + 1] = bounds[at] + shape[dim];
    if (dim == 0) continue;
    rows.push_back(flat.narrow(0, start, byte_count(shape, at::kByte)).view(shape));
    start += rows.back().numel();
  }
  shape[dim] = bounds[sizes.size(0)];
  return leaf::jagged(rows.empty() ? flat.view(shape) : aten::cat(rows, dim), offsets, {}, dim + 1);
}

Content content_of(const char* op, const Trail& trail, const Tensor& tensor, bool copies_values) {
  check_storable(op, trail, tensor);
  if (!copies_values) {
    return Content::zeros(tensor.is_nested()
                              ? byte_count(count_elements(row_sizes(tensor)), tensor.scalar_type())
                              : byte_count(tensor.sizes(), tensor.scalar_type()));
  }
  if (!tensor.is_nested()) return {op, trail, tensor};
  const std::vector<Tensor> rows = rows_of(tensor);
  const Tensor run = as_flat(rows);
  return run.defined() ? Content(op, trail, run) : Content(op, trail, rows);
}

}  // namespace tensorgrove::storage
