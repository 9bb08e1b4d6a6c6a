#pragma once

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/storage/files.h"
#include "tensorgrove/storage/json.h"

namespace tensorgrove::storage {

/// How storage serialises non-tensor objects and finds classes. The bindings override it for
/// Python. This base class serves C++ programs, whose objects are JSON values and have no pickles.
class ObjectCodec {
 public:
  virtual ~ObjectCodec() = default;

  /// Nothing unless JSON gives the object back unchanged.
  virtual std::optional<Json> to_json(const Object& object) const;
  virtual Object from_json(const Json& value) const;
  /// The items of a list; nothing for another object.
  virtual std::optional<std::vector<Object>> items_of(const Object& object) const;

  /// Pickles one value as `{"data": value}`, and a stack as nested lists.
  virtual std::string pickle(const TensorDict& non_tensor) const;
  virtual Object unpickle(Bytes bytes) const;
  using Fields = std::vector<std::pair<std::string, Object>>;
  virtual Fields unpickle_fields(Bytes bytes) const;

  /// A tensorclass's module and name.
  virtual std::string name_of_class(const Object& tag) const;
  /// The tensorclass of that name, which must have `fields`, or none if it is not defined.
  virtual Object find_class(const std::string& name, c10::ArrayRef<Key> fields) const;
  /// Python's `MetaData` class.
  virtual Object metadata_class() const;
  /// An unbatched tensor: `tensor` as the one value of all elements of `batch`.
  virtual Tensor unbatched(const Tensor& tensor, ShapeRef batch) const;

  /// Runs `work` with the GIL released. It must touch no object or container.
  virtual void blocking(c10::function_ref<void()> work) const;
  /// Throws if the user has asked the program to stop. For use inside `blocking`.
  virtual void check_interrupt() const {}
};

const ObjectCodec& codec();
/// Called once, by the bindings. `replacement` must live as long as the process.
void set_codec(const ObjectCodec& replacement);

/// A JSON value as non-tensor data of a C++ program. Its `text()` is the JSON, or a string itself.
Object json_object(Json value);

}  // namespace tensorgrove::storage
