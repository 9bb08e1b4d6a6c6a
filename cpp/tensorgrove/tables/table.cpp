#include "tensorgrove/tables/table.h"

#include <ATen/ops/imag_ops.h>
#include <ATen/ops/real_ops.h>

#include <unordered_set>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

bool is_shared_value(const Value& value) {
  return value.is_non_tensor() && !as_non_tensor(value.node()).is_stack();
}

Tensor plain(const Tensor& tensor) { return tensor.detach().cpu().resolve_conj().resolve_neg(); }

void add_column(Table& table, const std::string& name, const Tensor& column, bool splits_complex) {
  if (splits_complex && column.is_complex()) {
    table.columns.push_back({.name = name + ".real", .numbers = at::_ops::real::call(column)});
    table.columns.push_back({.name = name + ".imag", .numbers = at::_ops::imag::call(column)});
  } else {
    table.columns.push_back({.name = name, .numbers = column});
  }
}

void add_numbers(Table& table, const std::string& name, const Tensor& tensor,
                 c10::IntArrayRef shape, bool splits_complex) {
  const int64_t width = c10::multiply_integers(shape);
  const Tensor numbers = plain(tensor).reshape({table.rows, width});
  for (int64_t at = 0; at < width; ++at)
    add_column(table, element_name(name, shape, at), numbers.select(1, at), splits_complex);
}

/// Whether `value` is a tensor that goes into one column, although it has features.
bool is_array_column(const Value& value, size_t batch_dims, const TableOptions& options) {
  if (!options.keeps_arrays || !value.is_tensor()) return false;
  const Tensor& tensor = value.tensor();
  if (tensor.is_nested()) return batch_dims == 1;
  // Parquet has no lists of size zero.
  return std::cmp_greater(tensor.dim(), batch_dims) &&
         numel(tensor.sym_sizes().slice(batch_dims)) > 0;
}

void add_array(Table& table, const std::string& name, const Tensor& tensor, size_t batch_dims) {
  if (tensor.is_nested()) return table.columns.push_back({.name = name, .numbers = tensor});
  c10::DimVector shape{table.rows};
  shape.append(tensor.sizes().begin() + batch_dims, tensor.sizes().end());
  add_column(table, name, plain(tensor).reshape(shape), /*splits_complex=*/true);
}

void add_objects(Table& table, const std::string& name, const ObjectArray& array,
                 c10::IntArrayRef shape) {
  const int64_t width = c10::multiply_integers(shape);
  std::vector<Object> objects = array.items();
  for (int64_t at = 0; at < width; ++at) {
    TableColumn& column =
        table.columns.emplace_back(TableColumn{.name = element_name(name, shape, at)});
    column.objects.reserve(table.rows);
    for (int64_t row = 0; row < table.rows; ++row)
      column.objects.push_back(std::move(objects.at((row * width) + at)));
  }
}

void add_positions(Table& table, const Header& header) {
  const c10::DimVector batch = pinned(header.batch);
  for (size_t dim = 0; dim < batch.size(); ++dim) {
    table.columns.push_back({.name = "[" + header.names[dim].value_or(std::to_string(dim)) + "]",
                             .numbers = batch_positions(batch, dim)});
  }
}

/// Whether a nested container is a tensorclass that becomes one column, of its rows.
bool is_record_column(const TensorDict& td, const TableOptions& options) {
  if (options.expand || !options.for_frame || tensorclass_of(td->header.tag) == nullptr)
    return false;
  const std::vector<Item> found = leaves(td);
  const auto has_matrix = [](const Item& item) { return item.value.shape().size() > 1; };
  return !options.separator || found.empty() || std::ranges::any_of(found, has_matrix);
}

void check_has_rows(const char* op, const Path& path, const Tensor& tensor) {
  if (tensor.is_nested()) {
    fail(ErrorKind::Value, op, ": entry ", path,
         " is jagged, and so fits no columns. Pad it, or use to_arrow or Parquet's arrays.");
  }
  if (tensor.layout() != at::kStrided || tensor.is_quantized())
    fail(ErrorKind::Value, op, ": entry ", path, " is not a dense tensor of plain numbers");
  if (leaf::is_unbatched(tensor))
    fail(ErrorKind::Value, op, ": entry ", path, " is unbatched, and so has no rows");
}

/// The number of rows when nothing is expanded. With no batch size, the leaves' common length.
int64_t count_rows(const char* op, const TensorDict& td, const std::vector<Item>& found,
                   const TableOptions& options) {
  std::optional<int64_t> rows;
  if (td.dim() > 0) rows = pinned(td.batch_size()).front();
  for (const auto& [path, value] : found) {
    const c10::DimVector shape = is_array_column(value, 1, options)
                                     ? c10::DimVector{value.shape().front().expect_int()}
                                     : pinned(value.shape());
    if (shape.size() > 1 && !value.is_nested() && !(is_shared_value(value) && td.dim() <= 1)) {
      fail(ErrorKind::Value, op, ": entry ", path, " has shape ", value.shape(),
           ", but a column needs one value for each row. Pass expand=True for a column for each "
           "element.");
    }
    if (shape.empty() || is_shared_value(value)) continue;
    if (rows.value_or(shape[0]) != shape[0]) {
      fail(ErrorKind::Value, op, ": entry ", path, " has ", shape[0],
           " rows, but other entries have ", rows.value_or(0));
    }
    rows = shape[0];
  }
  if (!rows && !found.empty()) {
    fail(ErrorKind::Value, op,
         ": no entry has a dimension to make rows of. Pass expand=True for a table of one row.");
  }
  return rows.value_or(0);
}

/// The entries that become columns.
std::vector<Item> column_entries(const char* op, const TensorDict& td,
                                 const TableOptions& options) {
  if (options.separator == "") fail(ErrorKind::Value, op, ": the separator is empty");
  const LeafTest is_column = [&](const Value& value) {
    return !value.is_nested() || is_record_column(value.node(), options);
  };
  for (const auto& [path, value] : items(td)) {
    if (!is_column(value) && !options.separator && !options.expand) {
      fail(ErrorKind::Value, op, ": entry ", path,
           " is a nested tensordict. Pass a separator, such as separator=\".\", to name its "
           "columns.");
    }
  }
  std::vector<Item> found = items(td, {.nested = true, .leaves_only = true, .is_leaf = is_column});
  for (const auto& [path, value] : found) {
    if (!value.is_tensor()) continue;
    if (!value.tensor().is_nested() || !is_array_column(value, td.dim(), options))
      check_has_rows(op, path, value.tensor());
  }
  return found;
}

void check_unique_names(const char* op, const Table& table) {
  std::unordered_set<std::string_view> names;
  for (const TableColumn& column : table.columns) {
    if (!names.insert(column.name).second)
      fail(ErrorKind::Value, op, ": two entries would both become the column ", Path(column.name));
  }
}

}  // namespace

c10::DimVector expanded_shape(const Value& value, size_t batch_dims) {
  if (is_shared_value(value)) return {};
  c10::DimVector shape = pinned(value.shape().slice(batch_dims));
  if (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

std::string element_name(const std::string& name, c10::IntArrayRef shape, int64_t flat) {
  if (shape.empty()) return name;
  c10::DimVector position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; flat /= shape[dim]) position[dim] = flat % shape[dim];
  return name + "[" + c10::Join(",", position) + "]";
}

Tensor batch_positions(c10::IntArrayRef batch, size_t dim) {
  c10::DimVector along(batch.size(), 1);
  along[dim] = batch[dim];
  return aten::arange(batch[dim], at::kLong).view(along).expand(batch).reshape({-1});
}

Table to_table(const char* op, const TensorDict& td, const TableOptions& options) {
  if (!Value(td).is_nested()) fail(ErrorKind::Type, op, ": non-tensor data has no columns");
  const TensorDict whole = dense(td);
  const std::vector<Item> found = column_entries(op, whole, options);
  Table table{.rows = options.expand ? pinned(numel(whole.batch_size())).front()
                                     : count_rows(op, whole, found, options)};
  const bool is_plain = options.expand && !options.for_frame;
  if (is_plain && whole.dim() > 1) add_positions(table, whole->header);
  for (const auto& [path, value] : found) {
    std::string name = path.join(options.separator.value_or("."));
    if (const size_t dims = options.expand ? whole.dim() : 1;
        is_array_column(value, dims, options)) {
      add_array(table, name, value.tensor(), dims);
      continue;
    }
    const bool is_one = value.shape().empty();
    const c10::DimVector shape =
        options.expand ? expanded_shape(value, whole.dim()) : c10::DimVector();
    if (value.is_nested()) {
      table.columns.push_back(
          {.name = std::move(name),
           .records = is_one ? std::vector(table.rows, value.node()) : unbind(value.node(), 0)});
    } else if (is_shared_value(value)) {
      table.columns.push_back(
          {.name = std::move(name),
           .objects = std::vector(table.rows, as_non_tensor(value.node()).front())});
    } else if (value.is_non_tensor()) {
      add_objects(table, name, as_non_tensor(value.node()).array(), shape);
    } else {
      add_numbers(table, name, is_one ? value.tensor().expand({table.rows}) : value.tensor(), shape,
                  is_plain);
    }
  }
  check_unique_names(op, table);
  return table;
}

}  // namespace tensorgrove
