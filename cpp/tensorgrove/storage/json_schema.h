#pragma once

#include <c10/util/Exception.h>

#include "tensorgrove/storage/object_codec.h"

/// How all formats spell shapes, dtypes, names, classes and non-tensor data in JSON.
namespace tensorgrove::storage {

/// What we write. Files that state a later one are refused.
inline constexpr int64_t kFormatVersion = 1;
void check_version(const Json& version);

/// How many rows of text, or members and their entries, a few bytes of metadata may stand for.
inline constexpr int64_t kMostImplied = 1U << 24U;

Json to_json(ShapeRef shape);
Json to_json(c10::IntArrayRef sizes);
c10::DimVector sizes_from(const Json& value);

/// "torch.float32".
Json to_json(at::ScalarType dtype);
at::ScalarType dtype_from(const Json& value);

Json to_json(const Name& name);
Name name_from(const Json& value);
Json names_to_json(const TensorDict& td);
Names names_from(const Json& value, size_t rank);

/// "<class 'module.Name'>", and the name in that.
std::string spell_class(const std::string& name);
std::string class_from(const Json& value);
/// `td` as an instance of the tensorclass `name`, if that is known.
TensorDict as_instance(const TensorDict& td, const std::string& name);

/// One value, or nested lists of a stack. Nothing if JSON would change one of them.
std::optional<Json> values_to_json(const TensorDict& non_tensor);
/// The same for formats that have no pickles. Throws `kind`.
Json require_json(const char* op, const Trail& trail, const TensorDict& non_tensor, ErrorKind kind);
/// What the values alone do not tell of non-tensor data: its shape, class, and tuples in `values`.
Json notes_on(const TensorDict& non_tensor, const Json& values);
/// The inverse of both. Without notes, one value gets `batch`.
TensorDict one_value(Object value, const Json& notes, ShapeRef batch = {});
/// Without notes, a stack has as many dimensions as its lists allow.
TensorDict stacked_values(const Object& lists, const Json& notes);

/// Stores an entry that was read. Throws unless it starts with the batch size.
void put_loaded(const TensorDict& td, const std::string& key, Value value);

/// A lazy stack that was read. `batch` is needed only if it has no members.
TensorDict loaded_stack(std::vector<TensorDict> members, const Json& dim, const Json& name,
                        const Json& batch);

/// A jagged tensor whose offsets, and lengths if it has them, were checked against its values.
Tensor loaded_jagged(const Tensor& values, const Tensor& offsets, const Tensor& lengths,
                     int64_t ragged_dim);

/// Runs `read`. What it finds wrong is thrown as an error that names `path`.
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

/// Runs `read`, and adds the key to what it finds wrong.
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
