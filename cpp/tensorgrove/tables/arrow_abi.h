#pragma once

#include <cstdint>
#include <memory>
#include <vector>

// Arrow's C data and stream interfaces. Its specification has each project declare these structs
// itself, behind these guards: https://arrow.apache.org/docs/format/CDataInterface.html

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

// NOLINTBEGIN(modernize-macro-to-enum): the specification has them as macros
#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4
// NOLINTEND(modernize-macro-to-enum)

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema* out);
  int (*get_next)(ArrowArrayStream*, ArrowArray* out);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

#endif

namespace tensorgrove::arrow {

/// Takes over one of the three structs, and releases it when the last holder goes.
template <class Struct>
std::shared_ptr<Struct> adopt(Struct& source) {
  std::shared_ptr<Struct> owner(new Struct(source), [](Struct* own) {
    if (own->release != nullptr) own->release(own);
    delete own;
  });
  source.release = nullptr;
  return owner;
}

/// A zero-copy export of a schema or an array, which a consumer must release. It keeps `owner`,
/// which holds the buffers, alive. So does each child, since a consumer may move one out.
template <class Struct>
Struct export_view(const Struct& source, const std::shared_ptr<const void>& owner) {
  struct Holder {
    std::shared_ptr<const void> owner;
    std::vector<std::shared_ptr<Struct>> parts;
    std::vector<Struct*> children;
  };
  auto holder = std::make_unique<Holder>(Holder{.owner = owner});
  const auto export_part = [&](const Struct& part) {
    Struct exported = export_view(part, owner);
    return holder->parts.emplace_back(adopt(exported)).get();
  };
  Struct result = source;
  for (int64_t at = 0; at < source.n_children; ++at)
    holder->children.push_back(export_part(*source.children[at]));
  result.children = holder->children.data();
  if (source.dictionary != nullptr) result.dictionary = export_part(*source.dictionary);
  result.private_data = holder.release();
  result.release = [](Struct* self) {
    delete static_cast<Holder*>(self->private_data);
    self->release = nullptr;
  };
  return result;
}

}  // namespace tensorgrove::arrow
