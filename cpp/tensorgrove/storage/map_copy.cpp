#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/object_codec.h"
#include "tensorgrove/storage/ragged.h"
#include "tensorgrove/storage/staging.h"

namespace tensorgrove::storage {

Tensor map_copy(const Tensor& tensor, const fs::path& path, bool copies_values) {
  const Key name("tensor");
  const Trail root;
  const Content content = content_of("memmap", Trail(root, name), tensor, copies_values);
  const c10::DimVector sizes = tensor.is_nested()
                                   ? c10::DimVector{content.size() / tensor.element_size()}
                                   : c10::DimVector(tensor.sizes());
  const at::ScalarType dtype = tensor.scalar_type();
  Tensor mapped;
  codec().blocking([&] {
    if (path.empty()) {
      mapped = map_anonymous(sizes, dtype);
      auto* next = static_cast<char*>(mapped.mutable_data_ptr());
      if (!content.is_zeros())
        content.stream([&](Bytes bytes) { next = std::ranges::copy(bytes, next).out; });
      return;
    }
    const Region* source = content.file();
    const std::optional<FileStatus> old = status_of(path);
    if (old && (!copies_values || (source != nullptr && source->status().is_same_file(*old)))) {
      if (old->size < content.size()) File::open(path, File::Access::Write).resize(content.size());
      mapped = map_file(path, sizes, dtype, MapMode::Shared);
      return;
    }
    const StagedFile staged(path);
    staged.create([&](File& file) { content.append_to(file); });
    mapped = view_window(
        {Region::open(staged.path(), MapMode::Shared, content.size(), fs::absolute(path))}, sizes,
        dtype);
    staged.commit(old ? Durability::Synced : Durability::Cached);
  });
  if (tensor.layout() == at::kJagged)
    return jagged_rows(mapped, row_sizes(tensor), describe_jagged(tensor));
  if (tensor.is_nested()) return view_rows(mapped, row_sizes(tensor));
  return leaf::is_unbatched(tensor) ? leaf::call_host("_around", {tensor, mapped}) : mapped;
}

}  // namespace tensorgrove::storage
