#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::storage {
namespace {

struct Document : Shared {
  explicit Document(Json value) : value(std::move(value)) {}
  const Json value;
};

Document* as_document(void* pointer) { return static_cast<Document*>(pointer); }

constexpr Object::Ops kDocumentOps{
    .retain = [](void* self) noexcept { as_document(self)->retain(); },
    .release = [](void* self) noexcept { as_document(self)->release(); },
    .equal = [](void* a,
                void* b) { return as_document(a)->value.dump() == as_document(b)->value.dump(); },
    .copy = [](void* self) -> void* { return new Document(as_document(self)->value); },
    .text = [](void* self) { return as_document(self)->value.dump(); },
    .type_name = [](void*) { return std::string("json"); },
    .class_name = [](void*) { return std::string(); },
    .schema = [](void*) -> const Schema* { return nullptr; },
    .hosted = false,
};

const Json* document_of(const Object& object) {
  void* pointer = object.pointer_of(&kDocumentOps);
  return pointer != nullptr ? &as_document(pointer)->value : nullptr;
}

[[noreturn]] void fail_pickle() { fail(ErrorKind::NotImplemented, "pickles need Python"); }

constinit const ObjectCodec kDefaultCodec;
const ObjectCodec* current_codec = &kDefaultCodec;

}  // namespace

Object json_object(Json value) {
  if (value.is_null()) return {};
  if (auto* text = value.find<std::string>()) return Object(std::move(*text));
  return {new Document(std::move(value)), &kDocumentOps};
}

std::optional<Json> ObjectCodec::to_json(const Object& object) const {
  if (!object) return Json();
  if (const Json* document = document_of(object)) return *document;
  return object.type_name() == "str" ? std::optional<Json>(object.text()) : std::nullopt;
}

Object ObjectCodec::from_json(const Json& value) const { return json_object(value); }

std::optional<std::vector<Object>> ObjectCodec::items_of(const Object& object) const {
  const Json* document = document_of(object);
  const Json::Array* array = document != nullptr ? document->find<Json::Array>() : nullptr;
  if (array == nullptr || array->is_tuple) return std::nullopt;
  std::vector<Object> items;
  items.reserve(array->size());
  for (const Json& item : *array) items.push_back(json_object(item));
  return items;
}

std::string ObjectCodec::pickle(const TensorDict& /*non_tensor*/) const { fail_pickle(); }
Object ObjectCodec::unpickle(Bytes /*bytes*/) const { fail_pickle(); }
ObjectCodec::Fields ObjectCodec::unpickle_fields(Bytes /*bytes*/) const { fail_pickle(); }

std::string ObjectCodec::name_of_class(const Object& tag) const { return tag.class_name(); }

Object ObjectCodec::find_class(const std::string& name, c10::ArrayRef<Key> fields) const {
  return make_tensorclass(name, fields.vec());
}

Object ObjectCodec::metadata_class() const { return {}; }

Tensor ObjectCodec::unbatched(const Tensor& tensor, ShapeRef batch) const {
  return tensor.expand_symint(concat(batch, tensor.sym_sizes()));
}

void ObjectCodec::blocking(c10::function_ref<void()> work) const { work(); }

const ObjectCodec& codec() { return *current_codec; }

void set_codec(const ObjectCodec& replacement) { current_codec = &replacement; }

}  // namespace tensorgrove::storage
