#pragma once

#include <c10/util/Exception.h>

#include "tensorgrove/storage/object_codec.h"

/// How all file formats encode shapes, dtypes, names, classes and non-tensor data in JSON.
namespace tensorgrove::storage {

/// The version that we write. Files with a later one are refused.
inline constexpr int64_t kFormatVersion = 1;
void check_version(const Json& version, int64_t latest = kFormatVersion);

/// The most rows or members that metadata may imply without listing them. It bounds memory use.
inline constexpr int64_t kMaxImplied = 1U << 24U;

Json to_json(ShapeRef shape);
Json to_json(c10::IntArrayRef sizes);
c10::DimVector sizes_from(const Json& value);

/// A dtype as torch prints it, such as "torch.float32".
Json to_json(at::ScalarType dtype);
at::ScalarType dtype_from(const Json& value);

Json to_json(const Name& name);
Json names_to_json(const TensorDict& td);
Names names_from(const Json& value, size_t rank);

/// Convert between "module.Name" and "<class 'module.Name'>", which is how files name a class.
std::string format_class(const std::string& name);
std::string class_from(const Json& value);
/// `td` as an instance of the tensorclass `name`, if that is known.
TensorDict as_instance(const TensorDict& td, const std::string& name);

/// Non-tensor data as one value or nested lists. Nothing if JSON would not give it back unchanged.
std::optional<Json> values_to_json(const TensorDict& non_tensor);
/// `values_to_json` for formats that cannot fall back to a pickle. Throws an error of `kind`.
Json require_json(const char* op, const Trail& trail, const TensorDict& non_tensor, ErrorKind kind);
/// The "notes" of docs/formats.md: the shape, class and tuples, which `values` alone do not show.
Json notes_on(const TensorDict& non_tensor, const Json& values);
/// The object that `value` encodes, with the tuples that `notes` lists restored.
Object object_from(const Json& value, const Json& notes);
/// Whether `items` are all the same string. Equality of other objects is too loose: 1 == True.
bool are_one_string(c10::ArrayRef<Object> items);
/// Rebuilds non-tensor data with one value. Its shape is in `notes`, or else is `batch`.
TensorDict one_value(Object value, const Json& notes, ShapeRef batch = {});
/// Rebuilds a stack from nested lists. Without notes, every regular level of lists is a dimension.
TensorDict stacked_values(const Object& lists, const Json& notes);

/// Stores a loaded entry. Throws if its key repeats or its shape does not fit the batch size.
void put_loaded(const TensorDict& td, const std::string& key, Value value);

/// Builds a lazy stack from loaded parts. `batch` is needed only if it has no members.
TensorDict loaded_stack(std::vector<TensorDict> members, const Json& dim, const Json& name,
                        const Json& batch);

/// Builds a jagged tensor from loaded parts. Throws if a row lies outside the values.
Tensor loaded_jagged(const Tensor& values, const Tensor& offsets, const Tensor& lengths,
                     int64_t ragged_dim);

/// Runs `read`, and rethrows its errors as format errors that name `path`.
template <class Read>
decltype(auto) reading(const fs::path& path, Read&& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Format) throw;
    fail_damaged(path, error.what());
  } catch (const c10::Error& error) {
    fail_damaged(path, error.what_without_backtrace());
  }
}

/// Runs `read`, and adds the key to its errors.
template <class Read>
decltype(auto) reading_entry(const std::string& key, Read&& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Format) throw;
    fail(error.kind(), "entry ", Path(key), ": ", error.what());
  }
}

}  // namespace tensorgrove::storage
