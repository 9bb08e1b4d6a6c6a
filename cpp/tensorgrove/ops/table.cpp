#include "tensorgrove/ops/table.h"

#include <unordered_set>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// `name[i,j]` for element `flat` of an array of shape `features`.
std::string element_name(const std::string& name, c10::IntArrayRef features, int64_t flat) {
  if (features.empty()) return name;
  c10::DimVector position(features.size());
  for (size_t dim = features.size(); dim-- > 0; flat /= features[dim])
    position[dim] = flat % features[dim];
  return name + "[" + c10::Join(",", position) + "]";
}

/// Adds a column for each element of the leaf's `features`.
void add_columns(Table& table, const std::string& name, const Value& value,
                 c10::DimVector features) {
  if (!features.empty() && features.back() == 1) features.pop_back();
  const int64_t width = Layout::contiguous(features).numel();
  Tensor numbers;
  std::vector<Object> objects;
  if (value.is_tensor()) {
    numbers =
        value.tensor().detach().cpu().resolve_conj().resolve_neg().reshape({table.rows, width});
  } else {
    objects = as_non_tensor(value.node()).array().items();
  }
  for (int64_t at = 0; at < width; ++at) {
    Column& column = table.columns.emplace_back(Column{.name = element_name(name, features, at)});
    if (value.is_tensor()) {
      column.numbers = numbers.select(1, at);
    } else {
      for (int64_t row = 0; row < table.rows; ++row)
        column.objects.push_back(objects.at((row * width) + at));
    }
  }
}

bool is_shared_value(const Value& value) {
  return value.is_non_tensor() && !as_non_tensor(value.node()).is_stack();
}

/// Whether a nested container is a tensorclass that becomes one column, of its rows.
bool is_object_column(const TensorDict& td, const TableOptions& options) {
  if (options.expand || tensorclass_of(td->header.tag) == nullptr) return false;
  const std::vector<Item> found = leaves(td);
  const auto has_matrix = [](const Item& item) { return item.value.shape().size() > 1; };
  return !options.separator || found.empty() || std::ranges::any_of(found, has_matrix);
}

/// The number of rows when nothing is expanded. With no batch size, the leaves' common length.
int64_t count_rows(const TensorDict& td, const std::vector<Item>& found) {
  std::optional<int64_t> rows;
  if (td.dim() > 0) rows = pinned(td.batch_size()).front();
  for (const auto& [path, value] : found) {
    const c10::DimVector shape = pinned(value.shape());
    if (shape.size() > 1 && !value.is_nested() && !(is_shared_value(value) && td.dim() <= 1)) {
      fail(ErrorKind::Value, "to_pandas: entry ", path, " has shape ", value.shape(),
           ", but a column needs one value for each row. Pass expand=True for a column for each "
           "element.");
    }
    if (shape.empty() || is_shared_value(value)) continue;
    if (rows.value_or(shape[0]) != shape[0]) {
      fail(ErrorKind::Value, "to_pandas: entry ", path, " has ", shape[0],
           " rows, but other entries have ", rows.value_or(0));
    }
    rows = shape[0];
  }
  if (!rows && !found.empty()) {
    fail(ErrorKind::Value,
         "to_pandas: no entry has a dimension to make rows of. Pass expand=True for a table of one "
         "row.");
  }
  return rows.value_or(0);
}

void check_unique_names(const Table& table) {
  std::unordered_set<std::string_view> names;
  for (const Column& column : table.columns) {
    if (!names.insert(column.name).second) {
      fail(ErrorKind::Value, "to_pandas: two entries would both become the column ",
           Path(column.name));
    }
  }
}

}  // namespace

Table to_table(const TensorDict& td, const TableOptions& options) {
  const TensorDict whole = dense(td);
  const LeafTest is_column = [&](const Value& value) {
    return !value.is_nested() || is_object_column(value.node(), options);
  };
  for (const auto& [path, value] : items(whole)) {
    if (!is_column(value) && !options.separator && !options.expand) {
      fail(ErrorKind::Value, "to_pandas: entry ", path,
           " is a nested tensordict. Pass a separator, such as separator=\".\", to name its "
           "columns.");
    }
  }
  const std::vector<Item> found =
      items(whole, {.nested = true, .leaves_only = true, .is_leaf = is_column});
  Table table{.rows = options.expand ? pinned(numel(whole.batch_size())).front()
                                     : count_rows(whole, found)};
  for (const auto& [path, value] : found) {
    std::string name = path.join(options.separator.value_or("."));
    if (value.is_nested()) {
      table.columns.push_back({.name = std::move(name),
                               .records = value.shape().empty()
                                              ? std::vector(table.rows, value.node())
                                              : unbind(value.node(), 0)});
    } else if (is_shared_value(value)) {
      table.columns.push_back(
          {.name = std::move(name),
           .objects = std::vector(table.rows, as_non_tensor(value.node()).front())});
    } else if (options.expand) {
      add_columns(table, name, value, pinned(value.shape().slice(whole.dim())));
    } else {
      add_columns(table, name, value.shape().empty() ? value.tensor().expand({table.rows}) : value,
                  {});
    }
  }
  check_unique_names(table);
  return table;
}

}  // namespace tensorgrove
