#pragma once

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/storage/files.h"
#include "tensorgrove/storage/json.h"

namespace tensorgrove::storage {

/// What storage asks of the language whose objects and classes a container holds. This class is
/// C++, whose objects are text and other JSON values, and which has no pickles.
class ObjectCodec {
 public:
  ObjectCodec() = default;
  ObjectCodec(const ObjectCodec&) = delete;
  ObjectCodec& operator=(const ObjectCodec&) = delete;
  virtual ~ObjectCodec() = default;

  /// Nothing unless JSON gives the object back unchanged.
  virtual std::optional<Json> to_json(const Object& object) const;
  virtual Object from_json(const Json& value) const;
  /// The items of a list; nothing for another object.
  virtual std::optional<std::vector<Object>> items_of(const Object& object) const;

  /// One value as a mapping from "data" to it; a stack as nested lists.
  virtual std::string pickle(const TensorDict& non_tensor) const;
  virtual Object unpickle(Bytes bytes) const;
  using Fields = std::vector<std::pair<std::string, Object>>;
  virtual Fields unpickle_fields(Bytes bytes) const;

  /// A tensorclass's module and name.
  virtual std::string name_of_class(const Object& tag) const;
  /// The tensorclass of that name, which must have `fields`, or none.
  virtual Object find_class(const std::string& name, c10::ArrayRef<Key> fields) const;
  /// The class of non-tensor data that describes a batch whole.
  virtual Object metadata_class() const;
  /// What stands for `tensor` in all elements of `batch`.
  virtual Tensor unbatched(const Tensor& tensor, ShapeRef batch) const;

  /// Runs `work`, which touches no object or container, and lets other threads run meanwhile.
  virtual void blocking(c10::function_ref<void()> work) const;
  /// Throws if the user has asked the program to stop. For use inside `blocking`.
  virtual void check_interrupt() const {}
};

const ObjectCodec& language();
/// For the bindings, once. `host_language` must live as long as the process.
void set_language(const ObjectCodec& host_language);

/// A JSON value as non-tensor data of a C++ program. Its `text()` is the JSON, or a string itself.
Object json_object(Json value);

}  // namespace tensorgrove::storage
