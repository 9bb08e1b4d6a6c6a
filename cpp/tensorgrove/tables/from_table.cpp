#include "tensorgrove/tables/from_table.h"

#include <ATen/core/Formatting.h>
#include <ATen/ops/view_as_complex_ops.h>

#include <charconv>
#include <map>
#include <unordered_set>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// The columns of one leaf, in row-major order.
using Group = std::vector<const TableColumn*>;

/// "x[1,2]" as "x" and {1, 2}. Any other name is whole, with no position.
std::pair<std::string, c10::DimVector> split_position(const std::string& name) {
  const size_t open = name.rfind('[');
  if (open == std::string::npos || open == 0 || name.back() != ']') return {name, {}};
  c10::DimVector position;
  for (const char *at = &name[open], *last = &name.back(); at != last;) {
    int index = 0;
    const auto [end, error] = std::from_chars(at + 1, last, index);
    if (error != std::errc() || index < 0 || (end != last && *end != ',')) return {name, {}};
    position.push_back(index);
    at = end;
  }
  return {name.substr(0, open), position};
}

/// The product of `sizes`, or nothing if it is over `limit`.
std::optional<int64_t> count_up_to(c10::IntArrayRef sizes, int64_t limit) {
  if (std::ranges::find(sizes, 0) != sizes.end()) return 0;
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || size > limit / count) return std::nullopt;
    count *= size;
  }
  return count;
}

/// The numbers of `column` as `dtype`, or undefined if that would change one that is not null.
Tensor cast_exactly(const TableColumn& column, at::ScalarType dtype) {
  const Tensor& given = column.numbers;
  if (given.scalar_type() == dtype) return given;
  const Tensor numbers = fill_nulls(column.name, given, column.valid, Nulls::Fill);
  const Tensor cast = numbers.to(dtype);
  // A round trip between signed and unsigned types hides a wrap-around, so compare signs too.
  const auto is_negative = [](const Tensor& tensor) { return tensor.to(at::kDouble).lt(0); };
  Tensor differs = cast.to(given.scalar_type()).ne(numbers);
  if (!given.is_complex()) differs.logical_or_(is_negative(cast).ne(is_negative(numbers)));
  if (column.valid.defined()) differs.logical_and_(column.valid);
  return differs.any().item<bool>() ? Tensor() : cast;
}

Tensor valid_objects(const std::vector<Object>& objects) {
  const Tensor valid = aten::empty({std::ssize(objects)}, at::kBool);
  std::ranges::transform(objects, valid.data_ptr<bool>(), &Object::operator bool);
  return valid;
}

class Builder {
 public:
  Builder(Table table, const FromTableOptions& options)
      : table_(std::move(table)),
        options_(options),
        like_(options.like.defined() ? dense(options.like) : TensorDict()),
        expands_(options.expand || like_.defined()),
        separator_(options.separator.value_or(expands_ ? "." : "")) {
    if (options.separator == "") fail(ErrorKind::Value, "the separator is empty");
    for (const TableColumn& column : table_.columns) {
      if (column.within.empty() && !unused_.emplace(column.name, &column).second)
        fail(ErrorKind::Value, "two columns are named ", Path(column.name));
      taken_.insert(column.name);
    }
  }

  TensorDict build() {
    header_ = find_batch();
    result_ = make_node(like_.defined() ? rebatched(like_) : header_);
    if (like_.defined()) add_like();
    for (const TableColumn& column : table_.columns) {
      if (!column.within.empty() || unused_.contains(column.name)) add_by_name(column);
    }
    for (const Path& path : table_.empty_groups) store(split_first(path), make_node(header_));
    if (options_.nulls == Nulls::Mask && result_.contains(options_.mask_key.front())) {
      fail(ErrorKind::Value, "the masks would go under ", Path(options_.mask_key.front()),
           ", which is a column. Pass another mask_key.");
    }
    for (const auto& [path, mask] : masks_) set(result_, options_.mask_key / path, mask);
    return result_;
  }

 private:
  Header find_batch() {
    Group positions;
    for (const TableColumn& column : table_.columns) {
      if (expands_ && column.within.empty() && column.name.starts_with('[') &&
          column.name.ends_with(']'))
        positions.push_back(&column);
    }
    std::optional<Header> found = counted_batch(positions);
    if (like_.defined()) {
      const Header own{.batch = like_.batch_size(), .names = like_->header.names};
      // A file with no columns does not keep its number of rows.
      const auto has_no_elements = [](const Item& item) {
        return item.value.is_tensor() && item.value.tensor().numel() == 0;
      };
      const bool fits =
          (table_.columns.empty() && std::ranges::all_of(leaves(like_), has_no_elements)) ||
          count_up_to(pinned(own.batch), table_.rows) == table_.rows;
      if (!found && fits && (positions.empty() || table_.rows == 0)) found = own;
      if (!found && positions.empty() && like_.dim() == 1)
        found = Header{.batch = {table_.rows}, .names = own.names};
      if (found && same_shape(found->batch, own.batch)) found = own;
    }
    if (!found) return {.batch = {table_.rows}};
    use(positions);
    return *found;
  }

  /// The batch that the position columns enumerate. Nothing if rows were dropped or reordered.
  std::optional<Header> counted_batch(const Group& positions) const {
    if (positions.size() < 2 || table_.rows == 0) return std::nullopt;
    c10::DimVector batch;
    std::vector<Name> names;
    for (const TableColumn* column : positions) {
      const Tensor& numbers = column->numbers;
      if (!numbers.defined() || numbers.scalar_type() != at::kLong || numbers.dim() != 1 ||
          has_nulls(column->valid))
        return std::nullopt;
      const std::string name = column->name.substr(1, column->name.size() - 2);
      names.push_back(name == std::to_string(batch.size()) ? Name() : name);
      batch.push_back(std::min(numbers[-1].item<int64_t>(), table_.rows) + 1);
    }
    if (count_up_to(batch, table_.rows) != table_.rows) return std::nullopt;
    for (size_t dim = 0; dim < batch.size(); ++dim) {
      if (!positions[dim]->numbers.equal(batch_positions(batch, dim))) return std::nullopt;
    }
    return Header{.batch = to_shape(batch), .names = Names(std::move(names))};
  }

  /// The header of a node of `like`, with the batch of the table.
  Header rebatched(const TensorDict& node) const {
    return with_batch(node->header, like_.dim(), header_.batch, header_.names);
  }

  /// The unused columns that `name` was expanded to. If one is missing, `lacking` gets its name.
  std::optional<Group> find(const std::string& name, c10::IntArrayRef shape,
                            c10::ArrayRef<const char*> suffixes, std::string& lacking) const {
    // With more elements than columns, the search fails before it gets to the end.
    const int64_t width = count_up_to(shape, INT64_MAX).value_or(INT64_MAX);
    Group group;
    for (int64_t at = 0; at < width; ++at) {
      for (const char* suffix : suffixes) {
        lacking = element_name(name, shape, at) + suffix;
        const auto found = unused_.find(lacking);
        if (found == unused_.end()) return std::nullopt;
        const Tensor& numbers = found->second->numbers;
        if (numbers.defined() && numbers.dim() != 1) return std::nullopt;
        group.push_back(found->second);
      }
    }
    return group;
  }

  /// The unused columns that hold all of a leaf with those features, as an array in each row.
  std::optional<Group> find_whole(const std::string& name, c10::IntArrayRef features,
                                  c10::ArrayRef<const char*> suffixes) const {
    Group group;
    for (const char* suffix : suffixes) {
      const auto found = unused_.find(name + suffix);
      if (found == unused_.end()) return std::nullopt;
      const Tensor& numbers = found->second->numbers;
      if (!numbers.defined() || numbers.dim() < 2 ||
          (numbers.is_nested() ? table_.rows > 0 : numbers.sizes().slice(1) != features))
        return std::nullopt;
      group.push_back(found->second);
    }
    return group;
  }

  void use(const Group& group) {
    for (const TableColumn* column : group) unused_.erase(column->name);
  }

  void add_like() {
    std::vector<Path> filled;
    for (const auto& [path, value] : items(like_, {.nested = true})) {
      if (value.is_nested()) {
        store(path, make_node(rebatched(value.node())));
        if (!is_empty(value.node())) filled.push_back(path);
        continue;
      }
      if (value.is_tensor() && (value.tensor().is_nested() || leaf::is_unbatched(value.tensor())))
        fail(ErrorKind::Value, "entry ", path, " of like= is jagged or unbatched");
      const std::string name = path.join(separator_);
      const c10::DimVector shape = expanded_shape(value, like_.dim());
      std::string lacking;
      const auto find_any = [&](c10::ArrayRef<const char*> suffixes) {
        const auto whole =
            value.is_tensor() ? find_whole(name, pinned(value.shape().slice(like_.dim())), suffixes)
                              : std::nullopt;
        return whole ? whole : find(name, shape, suffixes, lacking);
      };
      std::optional<Group> group = find_any({""});
      const bool is_split = !group && value.is_tensor() && value.tensor().is_complex();
      if (is_split) group = find_any({".real", ".imag"});
      // An empty JSON array of records has no column names.
      if (!group && table_.rows == 0 && table_.columns.empty()) group.emplace();
      if (!group && options_.partial) continue;
      if (!group) fail(ErrorKind::Value, "there is no column ", Path(lacking), " for entry ", path);
      use(*group);
      store(path, value.is_tensor() ? tensor_like(path, *group, value.tensor(), is_split)
                                    : objects_like(path, *group, value.node()));
    }
    // With `partial`, a container may have lost all its leaves.
    for (; !filled.empty(); filled.pop_back()) {
      if (is_empty(result_.child(filled.back()))) del_(result_, filled.back());
    }
  }

  Value tensor_like(const Path& path, const Group& group, const Tensor& like, bool is_split) {
    c10::DimVector features = pinned(like.sym_sizes().slice(like_.dim()));
    if (is_split) features.push_back(2);
    const at::ScalarType dtype =
        is_split ? c10::toRealValueType(like.scalar_type()) : like.scalar_type();
    const bool is_exact = at::isIntegralType(dtype, true);
    std::vector<Tensor> parts;
    for (const TableColumn* column : group) {
      if (table_.rows == 0) continue;
      if (!column->numbers.defined()) {
        fail(ErrorKind::Value, "column ", Path(column->name), " holds no numbers, but entry ", path,
             " is ", dtype_name(like.scalar_type()));
      }
      parts.push_back(is_exact || (column->numbers.is_complex() && !like.is_complex())
                          ? cast_exactly(*column, dtype)
                          : column->numbers.to(dtype));
      if (!parts.back().defined()) {
        fail(ErrorKind::Value, "column ", Path(column->name), " has values that ",
             dtype_name(dtype), " cannot hold");
      }
    }
    const bool is_whole = !parts.empty() && parts[0].dim() > 1;
    Tensor numbers = parts.empty()
                         ? aten::empty(full_shape(features), dtype)
                         : (parts.size() == 1 && is_whole ? parts[0] : aten::stack(parts, -1))
                               .reshape(full_shape(features));
    numbers = without_nulls(path, numbers,
                            is_whole ? valid_of({group.front()}, {}) : valid_of(group, features),
                            is_exact);
    if (is_split) numbers = at::_ops::view_as_complex::call(numbers);
    return numbers.to(like.is_meta() ? at::Device(at::kCPU) : like.device(),
                      options_.dtype.value_or(like.scalar_type()));
  }

  Value objects_like(const Path& path, const Group& group, const TensorDict& like) {
    const Header header = rebatched(like);
    if (as_non_tensor(like).is_stack())
      return objects_of(path, group, pinned(ShapeRef(like.batch_size()).slice(like_.dim())));
    const TensorDict listed = objects_of(path, group, {}).node();
    const std::vector<Object> rows = as_non_tensor(listed).array().items();
    const Object first = rows.empty() ? as_non_tensor(like).front() : rows.front();
    const auto is_first = [&](const Object& row) { return row.equals(first); };
    return std::ranges::all_of(rows, is_first) ? non_tensor(first, header) : listed;
  }

  void add_by_name(const TableColumn& column) {
    auto [name, shape] = split_position(column.name);
    Group group;
    if (expands_ && column.within.empty() && !shape.empty()) group = find_array(name, shape);
    if (group.empty()) {
      group = {&column};
      name = column.name;
      shape.clear();
    }
    if (column.within.empty()) use(group);
    const Path path = split_first(column.within / Path(name));
    const bool is_boxed = column.numbers.defined() && column.numbers.scalar_type() == at::kBool &&
                          column.numbers.dim() == 1 && options_.nulls == Nulls::Widen &&
                          !options_.dtype && has_nulls(valid_of(group, shape));
    store(path, column.numbers.defined() && !is_boxed ? numbers_of(path, group, shape)
                                                      : objects_of(path, group, shape));
  }

  /// The columns `name[...]`, if they form a full array of one kind, whose `shape` it then sets.
  Group find_array(const std::string& name, c10::DimVector& shape) {
    if (!taken_.insert(name).second) return {};
    size_t count = 0;
    const std::string prefix = name + "[";
    for (auto at = unused_.lower_bound(prefix);
         at != unused_.end() && at->first.starts_with(prefix); ++at) {
      const auto [base, position] = split_position(at->first);
      if (base != name) continue;
      if (position.size() != shape.size()) return {};
      std::ranges::transform(shape, position, shape.begin(), std::ranges::max);
      ++count;
    }
    for (int64_t& size : shape) ++size;
    std::string lacking;
    const Group group = find(name, shape, {""}, lacking).value_or(Group());
    return group.size() == count && is_one_kind(group) ? group : Group();
  }

  /// Whether all hold objects, or numbers that have one dtype or are exact as float64.
  static bool is_one_kind(const Group& group) {
    const auto has_numbers = [](const TableColumn* column) { return column->numbers.defined(); };
    if (std::ranges::none_of(group, has_numbers)) return true;
    return std::ranges::all_of(group, has_numbers) &&
           std::ranges::all_of(group, [dtype = common_dtype(group)](const TableColumn* column) {
             return cast_exactly(*column, dtype).defined();
           });
  }

  static at::ScalarType common_dtype(const Group& group) {
    const at::ScalarType first = group.front()->numbers.scalar_type();
    const auto agrees = [&](const TableColumn* column) {
      return column->numbers.scalar_type() == first;
    };
    return std::ranges::all_of(group, agrees) ? first : at::kDouble;
  }

  Value numbers_of(const Path& path, const Group& group, c10::IntArrayRef shape) {
    const at::ScalarType dtype = options_.dtype.value_or(common_dtype(group));
    const Tensor& first = group.front()->numbers;
    const Tensor valid = valid_of(group, shape);
    if (first.is_nested()) {
      record_nulls(path, valid);
      if (dtype == first.scalar_type()) return first;
      Tensors parts = leaf::parts_of(first);
      parts[0] = parts[0].to(dtype);
      return leaf::from_parts(first, parts);
    }
    std::vector<Tensor> parts;
    for (const TableColumn* column : group) parts.push_back(column->numbers.to(dtype));
    const Tensor numbers = shape.empty() ? parts[0].reshape(full_shape(first.sizes().slice(1)))
                                         : aten::stack(parts, 1).reshape(full_shape(shape));
    // A dtype that was asked for is not widened.
    const bool must_stay = options_.dtype && at::isIntegralType(dtype, true);
    return without_nulls(path, numbers, valid, must_stay);
  }

  Value objects_of(const Path& path, const Group& group, c10::IntArrayRef shape) {
    std::vector<Object> objects(table_.rows * group.size());
    for (size_t at = 0; at < group.size(); ++at) {
      const TableColumn& column = *group[at];
      for (int64_t row = 0; row < table_.rows; ++row) {
        Object& cell = objects[(row * group.size()) + at];
        if (!column.numbers.defined())
          cell = column.objects.at(row);
        else if (!column.valid.defined() || column.valid[row].item<bool>())
          cell = box(column.numbers[row].item());
      }
    }
    record_nulls(path, valid_objects(objects).view(full_shape(shape)));
    return non_tensor(ObjectArray(std::move(objects), full_shape(shape)), {.names = header_.names});
  }

  Object box(const at::Scalar& number) const {
    return options_.box != nullptr ? options_.box(number) : Object(c10::str(number));
  }

  c10::DimVector full_shape(c10::IntArrayRef features) const {
    c10::DimVector shape = pinned(header_.batch);
    shape.append(features.begin(), features.end());
    return shape;
  }

  Tensor valid_of(const Group& group, c10::IntArrayRef shape) const {
    if (std::ranges::none_of(group,
                             [](const TableColumn* column) { return column->valid.defined(); }))
      return {};
    const Tensor all = aten::ones({table_.rows}, at::kBool);
    std::vector<Tensor> parts;
    for (const TableColumn* column : group)
      parts.push_back(column->valid.defined() ? column->valid : all);
    return aten::stack(parts, 1).reshape(full_shape(shape));
  }

  void record_nulls(const Path& path, const Tensor& valid) {
    if (!has_nulls(valid)) return;
    if (options_.nulls == Nulls::Raise) fail_nulls(path, valid);
    if (options_.nulls == Nulls::Mask) masks_.push_back({.path = path, .value = valid});
  }

  /// Fills nulls. With `must_stay`, nulls that would need a wider dtype are an error.
  Tensor without_nulls(const Path& path, const Tensor& numbers, const Tensor& valid,
                       bool must_stay) {
    record_nulls(path, valid);
    const Nulls nulls = must_stay && options_.nulls == Nulls::Widen ? Nulls::Raise : options_.nulls;
    return fill_nulls(path, numbers, valid, nulls);
  }

  Path split(std::string_view name) const {
    Path path;
    for (size_t end = 0; !separator_.empty() && (end = name.find(separator_)) != name.npos;) {
      path.emplace_back(name.substr(0, end));
      name.remove_prefix(end + separator_.size());
    }
    path.emplace_back(name);
    return path;
  }

  /// The separator splits the name of a column, but not those of a struct's fields.
  Path split_first(const Path& path) const {
    return split(path.front().text()) / PathRef(path).slice(1);
  }

  void store(const Path& path, const Value& value) const {
    TensorDict parent = result_;
    for (size_t depth = 0; depth < path.size(); ++depth) {
      const Value held = parent.get(path[depth]);
      if (!held.defined()) break;
      if (!held.is_nested() || depth + 1 == path.size()) {
        fail(ErrorKind::Value, "the key ", Path(PathRef(path).slice(0, depth + 1)),
             " would hold a column and other columns too");
      }
      parent = held.node();
    }
    set(result_, path, value);
  }

  const Table table_;
  const FromTableOptions& options_;
  const TensorDict like_;
  const bool expands_;
  const std::string separator_;
  /// Sorted, so that the columns of one array are neighbours.
  std::map<std::string, const TableColumn*> unused_;
  /// Names that `find_array` must not use: those of columns, and those that it has tried.
  std::unordered_set<std::string> taken_;
  Header header_;
  TensorDict result_;
  std::vector<Item> masks_;
};

}  // namespace

TensorDict from_table(Table table, const FromTableOptions& options) {
  return Builder(std::move(table), options).build();
}

}  // namespace tensorgrove
