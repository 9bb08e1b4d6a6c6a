#include "tensorgrove/storage/folder_edit.h"

#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::storage {

FolderEdit::FolderEdit(const fs::path& path) {
  codec().blocking([&] {
    const fs::path folder = resolved(path);
    const fs::path root = outermost_save(folder);
    is_nested_ = root != folder;
    staged_ = std::make_unique<StagedFolder>(folder, root);
    const Folder files(folder, MapMode::Private);
    listing_ = list_tree(files, &is_damaged_);
    for (const std::string& prefix : files.unfinished())
      staged_->recover((folder / prefix).parent_path());
  });
}

// NOLINTNEXTLINE(bugprone-exception-escape): the work only destroys
FolderEdit::~FolderEdit() {
  codec().blocking([&] { staged_.reset(); });
}

void FolderEdit::require_lock(const char* op) const {
  if (!staged_->is_exclusive())
    fail(ErrorKind::Runtime, op, ": the file system of ", target().native(),
         " has no locks, so writers could lose each other's changes. Mount it with locks, or save "
         "the data whole.");
}

}  // namespace tensorgrove::storage
