#include "tensorgrove/storage/json_schema.h"

#include <unordered_map>

#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::storage {
namespace {

constexpr size_t kMaxRank = 64;

/// Writers check this too, so that they leave no file that cannot be read.
void check_rank(size_t rank) {
  if (rank > kMaxRank)
    fail(ErrorKind::Value, "a shape has ", rank, " dimensions, and a file holds at most ",
         kMaxRank);
}

std::optional<Json> lists_to_json(c10::ArrayRef<Object> items, c10::IntArrayRef sizes) {
  if (sizes.empty()) return codec().to_json(items.front());
  Json::Array list;
  list.reserve(sizes[0]);
  const size_t run = sizes[0] > 0 ? items.size() / sizes[0] : 0;
  for (int64_t row = 0; row < sizes[0]; ++row) {
    std::optional<Json> part = lists_to_json(items.slice(row * run, run), sizes.slice(1));
    if (!part) return std::nullopt;
    list.push_back(*std::move(part));
  }
  return Json(std::move(list));
}

/// If all `items` are lists of one length, flattens them by one level and returns that length.
std::optional<int64_t> flatten_lists(std::vector<Object>& items) {
  std::vector<Object> inner;
  std::optional<int64_t> length;
  for (const Object& item : items) {
    std::optional<std::vector<Object>> list = codec().items_of(item);
    if (!list || length.value_or(std::ssize(*list)) != std::ssize(*list)) return std::nullopt;
    length = std::ssize(*list);
    std::ranges::move(*list, std::back_inserter(inner));
  }
  items = std::move(inner);
  return length;
}

Name name_from(const Json& value) { return value.is_null() ? Name() : value.text(); }

}  // namespace

void check_version(const Json& version, int64_t latest) {
  if (!version.is_null() && version.count() > latest)
    fail(ErrorKind::Value, "it has format version ", version.count(),
         ", and this release reads up to ", latest, ". Upgrade tensorgrove.");
}

Json to_json(c10::IntArrayRef sizes) {
  check_rank(sizes.size());
  return Json::Array(sizes.begin(), sizes.end());
}

Json to_json(ShapeRef shape) { return to_json(c10::IntArrayRef(pinned(shape))); }

c10::DimVector sizes_from(const Json& value) {
  check_rank(value.items().size());
  c10::DimVector sizes;
  for (const Json& size : value.items()) sizes.push_back(size.count());
  check_sizes("shape", to_shape(sizes));
  return sizes;
}

Json to_json(at::ScalarType dtype) { return "torch." + dtype_name(dtype); }

at::ScalarType dtype_from(const Json& value) {
  static const auto known = [] {
    std::unordered_map<std::string, at::ScalarType> dtypes;
    for (int at = 0; at < static_cast<int>(at::ScalarType::Undefined); ++at) {
      const auto dtype = static_cast<at::ScalarType>(at);
      if (!c10::isQIntType(dtype)) dtypes.emplace(to_json(dtype).text(), dtype);
    }
    return dtypes;
  }();
  const auto found = known.find(value.text());
  if (found == known.end()) fail(ErrorKind::Value, "unknown dtype ", Path(value.text()));
  return found->second;
}

Json to_json(const Name& name) { return name ? Json(*name) : Json(); }

Json names_to_json(const TensorDict& td) {
  Json::Array names;
  for (const Name& name : td->header.names.list(td.dim())) names.push_back(to_json(name));
  return names;
}

Names names_from(const Json& value, size_t rank) {
  if (value.is_null()) return {};
  if (value.items().size() != rank)
    fail(ErrorKind::Value, "there are ", value.items().size(), " names for ", rank, " dimensions");
  std::vector<Name> names;
  names.reserve(rank);
  for (const Json& name : value.items()) names.push_back(name_from(name));
  return Names(std::move(names));
}

std::string format_class(const std::string& name) { return "<class '" + name + "'>"; }

std::string class_from(const Json& value) {
  constexpr std::string_view kStart = "<class '";
  const std::string& text = value.text();
  if (!text.starts_with(kStart) || !text.ends_with("'>") || text.size() <= kStart.size() + 2)
    fail(ErrorKind::Value, "unknown kind of container ", Path(text));
  return text.substr(kStart.size(), text.size() - kStart.size() - 2);
}

TensorDict as_instance(const TensorDict& td, const std::string& name) {
  std::vector<Key> fields;
  std::vector<TensorDict> pending{td};
  for (size_t at = 0; at < pending.size(); ++at) {
    if (const auto members = pending[at]->members()) {
      pending.insert(pending.end(), members->list.begin(), members->list.end());
      continue;
    }
    for (const Key& key : keys_of(pending[at])) {
      if (at == 0 || std::ranges::count(fields, key) == 0) fields.push_back(key);
    }
  }
  const Object tag = codec().find_class(name, fields);
  return tag ? linked_as(td, tag) : td;
}

std::optional<Json> values_to_json(const TensorDict& non_tensor) {
  const NonTensorNode& leaf = as_non_tensor(non_tensor);
  if (!leaf.is_stack()) return codec().to_json(leaf.front());
  check_rank(non_tensor.dim());
  const ObjectArray array = leaf.array();
  return lists_to_json(array.items(), array.layout().sizes);
}

Json require_json(const char* op, const Trail& trail, const TensorDict& non_tensor,
                  ErrorKind kind) {
  std::optional<Json> values = values_to_json(non_tensor);
  if (!values)
    fail(kind, op, ": entry ", trail,
         " holds an object that JSON cannot. Leave it out, or use save(), which pickles it.");
  return *std::move(values);
}

Json notes_on(const TensorDict& non_tensor, const Json& values) {
  Json notes;
  notes.add("shape", to_json(non_tensor.batch_size()));
  if (Json tuples = tuples_in(values); !tuples.is_null()) notes.add("tuples", std::move(tuples));
  if (is_metadata(non_tensor->header.tag)) notes.add("metadata", true);
  const NonTensorNode& leaf = as_non_tensor(non_tensor);
  Json::Array repeated;
  for (size_t dim = 0; leaf.is_stack() && dim < non_tensor.dim(); ++dim) {
    if (!leaf.array().listed().has(dim)) repeated.emplace_back(dim);
  }
  if (!repeated.empty()) notes.add("repeated", std::move(repeated));
  return notes;
}

Object object_from(const Json& value, const Json& notes) {
  return codec().from_json(with_tuples(value, notes.get("tuples")));
}

bool are_one_string(c10::ArrayRef<Object> items) {
  return !items.empty() && std::ranges::all_of(items, [&](const Object& item) {
    return item.type_name() == "str" && item.equals(items.front());
  });
}

TensorDict one_value(Object value, const Json& notes, ShapeRef batch) {
  const Json& shape = notes.get("shape");
  return non_tensor(std::move(value),
                    {.batch = shape.is_null() ? to_shape(batch) : to_shape(sizes_from(shape)),
                     .tag = notes.get("metadata").is_null() ? Object() : codec().metadata_class()});
}

TensorDict stacked_values(const Object& lists, const Json& notes) {
  std::vector<Object> items{lists};
  c10::DimVector sizes;
  if (const Json& shape = notes.get("shape"); !shape.is_null()) {
    sizes = sizes_from(shape);
    for (const int64_t size : sizes) {
      if (!items.empty() && flatten_lists(items) != size)
        fail(ErrorKind::Value, "the values do not have the shape ", c10::IntArrayRef(sizes));
    }
  } else {
    while (sizes.size() < kMaxRank) {
      const std::optional<int64_t> length = flatten_lists(items);
      if (!length) break;
      sizes.push_back(*length);
    }
  }
  const Json& given = notes.get("repeated");
  const c10::DimVector repeated = given.is_null() ? c10::DimVector() : sizes_from(given);
  DimSet listed;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (std::ranges::count(repeated, dim) == 0) listed.add(dim);
  }
  return non_tensor(ObjectArray(std::move(items), sizes).listing(listed));
}

void put_loaded(const TensorDict& td, const std::string& key, Value value) {
  if (value.is_nested() && !starts_with(value.shape(), td.batch_size()))
    fail(ErrorKind::Value, "its batch size ", value.shape(), " does not start with ",
         ShapeRef(td.batch_size()));
  if (td.find(Key(key)) != nullptr) fail(ErrorKind::Value, "it appears twice");
  set(td, key, std::move(value));
}

TensorDict loaded_stack(std::vector<TensorDict> members, const Json& dim, const Json& name,
                        const Json& batch) {
  int64_t implied = 0;
  for (const TensorDict& member : members) {
    if (member->kind() != Node::Kind::NonTensor) continue;
    implied += std::min(numel(member.batch_size()).expect_int(), kMaxImplied + 1);
    if (implied > kMaxImplied)
      fail(ErrorKind::Value, "a stack has more than ", kMaxImplied, " values");
  }
  if (!members.empty())
    return lazy_stack(std::move(members), dim.count(), {.name = name_from(name)});
  Header header{.batch = batch.is_null() ? Shape{0} : to_shape(sizes_from(batch))};
  const size_t along = wrap_dim("stack_dim", dim.count(), header.batch.size());
  if (header.batch[along] != 0) fail(ErrorKind::Value, "the members of a lazy stack are missing");
  std::vector<Name> names(header.batch.size());
  names[along] = name_from(name);
  header.names = Names(std::move(names));
  return make_lazy({}, along, std::move(header));
}

Tensor loaded_jagged(const Tensor& values, const Tensor& offsets, const Tensor& lengths,
                     int64_t ragged_dim) {
  const auto is_list = [](const Tensor& tensor) {
    return tensor.dim() == 1 && (tensor.dtype() == at::kLong || tensor.dtype() == at::kInt);
  };
  if (!values.defined() || ragged_dim < 1 || ragged_dim > values.dim() || !is_list(offsets) ||
      offsets.numel() == 0 ||
      (lengths.defined() && (!is_list(lengths) || lengths.numel() != offsets.numel() - 1)))
    fail(ErrorKind::Value, "the parts of a jagged tensor do not fit together");
  const Tensor bounds = offsets.to(at::kLong);
  const Tensor counts = lengths.defined() ? lengths.to(at::kLong) : Tensor();
  const auto* starts = bounds.const_data_ptr<int64_t>();
  const int64_t available = values.size(ragged_dim - 1);
  for (int64_t row = 0; row < bounds.numel(); ++row) {
    const bool is_inside = starts[row] >= 0 && starts[row] <= available;
    const int64_t count =
        !counts.defined() || row == counts.numel() ? 0 : counts.const_data_ptr<int64_t>()[row];
    const bool is_ordered = counts.defined() || row == 0 || starts[row - 1] <= starts[row];
    if (!is_inside || !is_ordered || count < 0 || count > available - starts[row])
      fail(ErrorKind::Value, "row ", row, " of a jagged tensor lies outside its values");
  }
  return leaf::jagged(values, offsets, lengths, ragged_dim);
}

}  // namespace tensorgrove::storage
