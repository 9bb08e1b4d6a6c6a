#include "tensorgrove/core/read_only.h"

#include "tensorgrove/core/backing.h"

namespace tensorgrove {
namespace {

/// The mark is on the storage, so that every view has it.
struct Mark {
  c10::DataPtr memory;
  std::string store;
};

void delete_mark(void* mark) { delete static_cast<Mark*>(mark); }

[[noreturn]] void fail_read_only(const std::string& store) {
  fail(
      ErrorKind::Runtime, "this write would not reach ", store,
      ", since it goes to a read-only copy. Write with set_() or set_at_(), or work on a clone().");
}

}  // namespace

void make_read_only(const Value& leaf, const std::string& store) {
  if (!leaf.is_tensor()) {
    as_non_tensor(leaf.node()).array().set_backing(std::make_shared<Refusing<Backing>>([store] {
      fail_read_only(store);
    }));
    return;
  }
  const c10::Storage& storage = leaf.tensor().storage();
  auto* own = new Mark{.memory = storage.set_data_ptr({}), .store = store};
  storage.set_data_ptr_noswap({own->memory.get(), own, delete_mark, own->memory.device()});
}

const std::string* store_of(const Tensor& tensor) {
  c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr) return nullptr;
  const Mark* found = storage->_mutable_data_ptr_no_checks().cast_context<Mark>(delete_mark);
  return found != nullptr ? &found->store : nullptr;
}

void check_not_read_only(const Tensor& tensor) {
  if (const std::string* store = store_of(tensor)) fail_read_only(*store);
}

}  // namespace tensorgrove
