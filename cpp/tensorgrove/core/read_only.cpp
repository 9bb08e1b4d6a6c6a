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

void mark(const Tensor& tensor, const std::string& store) {
  const c10::Storage& storage = tensor.storage();
  auto* own = new Mark{.memory = storage.set_data_ptr({}), .store = store};
  storage.set_data_ptr_noswap({own->memory.get(), own, delete_mark, own->memory.device()});
}

class Refusal final : public Backing {
 public:
  explicit Refusal(std::string store) : store_(std::move(store)) {}

  void refresh(const ObjectArray& /*cells*/) override {}
  void stage(c10::IntArrayRef /*positions*/, c10::ArrayRef<Object> /*items*/,
             PendingList& /*pending*/) override {
    fail_read_only(store_);
  }

 private:
  std::string store_;
};

}  // namespace

ReadOnlyNode::~ReadOnlyNode() = default;

TensorDict read_only(const TensorDict& td, const std::string& store,
                     c10::function_ref<Tensor(const Tensor&)> wrap) {
  if (td->kind() == Node::Kind::NonTensor) {
    as_non_tensor(td).array().set_backing(std::make_shared<Refusal>(store));
    return td;
  }
  Entries entries = td->is_lazy() ? Entries() : td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    Value& value = entries.value(i);
    if (value.is_tensor()) mark(value.tensor(), store);
    value = value.is_tensor() ? Value(wrap(value.tensor())) : read_only(value.node(), store, wrap);
  }
  TensorDict copy(make_ref<ReadOnlyNode>(td->header, std::move(entries), store));
  if (const auto own = td->members()) {
    Members members = *own;
    for (TensorDict& member : members.list) member = read_only(member, store, wrap);
    copy->set_members(std::move(members));
  }
  copy->set_locked(true);
  return copy;
}

const std::string* store_of(const Tensor& tensor) {
  c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr) return nullptr;
  const Mark* found = storage->_mutable_data_ptr_no_checks().cast_context<Mark>(delete_mark);
  return found != nullptr ? &found->store : nullptr;
}

void fail_read_only(const std::string& store) {
  fail(ErrorKind::Runtime, "this write would not reach ", store,
       ", since it goes to a read-only copy. Write to the store itself, or work on its "
       "to_tensordict().");
}

}  // namespace tensorgrove
