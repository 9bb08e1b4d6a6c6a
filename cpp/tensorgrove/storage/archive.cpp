#include "tensorgrove/storage/archive.h"

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/json_schema.h"

namespace tensorgrove::storage {
namespace {

/// The files to archive, with the size of each tensor that the metadata states. tensordict can
/// leave files longer than their tensors, and would refuse those in an archive.
std::map<std::string, std::optional<int64_t>> files_to_pack(const Folder& folder) {
  read_meta(folder, "");
  std::map<std::string, std::optional<int64_t>> files;
  const fs::path root = folder.file(kMeta).parent_path();
  for (auto at =
           fs::recursive_directory_iterator(root, fs::directory_options::follow_directory_symlink);
       at != fs::end(at); ++at) {
    if (is_staging_name(at->path().filename().native()))
      at.disable_recursion_pending();
    else if (at->is_regular_file())
      files.try_emplace(at->path().lexically_relative(root));
  }
  for (const auto& listed : list_tree(folder)) {
    const Json& record = listed.second;
    if (listed.first.ends_with(kMeta))
      read_meta(folder, listed.first.substr(0, listed.first.rfind('/') + 1));
    // An unfinished save of a nested folder has its files elsewhere.
    if (fs::is_regular_file(folder.file(listed.first))) files.try_emplace(listed.first);
    reading(folder.path() / listed.first, [&] {
      if (const int64_t size = stated_bytes(record); size > 0) files[listed.first] = size;
    });
  }
  return files;
}

bool has_content(const fs::path& path, const fs::path& model) {
  return fs::is_regular_file(path) && fs::file_size(path) == fs::file_size(model) &&
         Region::open(path, MapMode::Private)->bytes() ==
             Region::open(model, MapMode::Private)->bytes();
}

}  // namespace

bool is_archive(const fs::path& path) {
  try {
    return fs::is_regular_file(path) && Archive(Region::open(path, MapMode::Private)).has(kMeta);
  } catch (const std::runtime_error&) {
    return false;
  }
}

void pack_folder(const fs::path& folder, const fs::path& archive, Compression compression,
                 std::optional<int> level) {
  if (!fs::is_directory(folder) || !fs::exists(current_version(folder) / kMeta))
    fail(ErrorKind::Value, folder.native(), " is not the folder of a saved tensordict");
  if (lies_in(archive, resolved(folder)))
    fail(ErrorKind::Value, "the archive ", archive.native(),
         " cannot lie in the folder that it holds");
  codec().blocking([&] {
    Folder source(fs::absolute(folder), MapMode::Private);
    const auto files = files_to_pack(source);
    fs::create_directories(resolved(archive).parent_path());
    StagedFile(archive).write([&](File& file) {
      ZipWriter zip(file);
      for (const auto& [name, stated] : files) {
        const int64_t size = stated ? *stated : File::open(source.file(name)).status().size;
        zip.add(name, Content("pack_memmap", Trail(), source.tensor(name, size, at::kByte)),
                name.ends_with(kTensorSuffix) ? compression : Compression::Stored, level);
      }
      zip.finish();
      if (!source.is_unchanged()) fail_damaged(folder, "it was saved again while it was packed");
    });
  });
}

void unpack_archive(const fs::path& archive, const fs::path& folder) {
  const Archive source(Region::open(archive, MapMode::Private));
  FolderEdit edit(folder);
  if (edit.is_nested())
    fail(ErrorKind::Value, folder.native(),
         " is a part of the save above it. Choose another folder.");
  codec().blocking([&] {
    StagedFolder& staged = edit.staged();
    FileNames previous = names_in(edit.listing());
    for (const auto& named : source.zip().entries()) {
      const fs::path name = fs::path(named.first).lexically_normal();
      if (std::ranges::any_of(name,
                              [](const fs::path& part) { return is_staging_name(part.native()); }))
        fail_damaged(archive, "its entry ", name.native(), " has a name that saving uses");
      fs::create_directories((staged.path() / name).parent_path());
      File file = File::create(staged.path() / name);
      reading(archive / name, [&] {
        source.zip().extract(named.second, [&](Bytes bytes) { file.append(bytes); });
      });
      file.close();
      // A file that no earlier save lists may be replaced only by one with the same content.
      if (!previous.contains(name) && has_content(staged.target() / name, staged.path() / name))
        previous.insert(name);
    }
    staged.commit(previous);
  });
}

void verify_archive(const fs::path& archive) {
  codec().blocking([&] {
    const Archive source(Region::open(archive, MapMode::Private));
    for (const auto& named : source.zip().entries())
      reading(archive / named.first, [&] { source.zip().extract(named.second, [](Bytes) {}); });
  });
}

void refresh_checksums(const fs::path& archive) {
  codec().blocking([&] {
    const Archive source(Region::open(archive, MapMode::Private));
    const File file = File::open(archive, File::Access::Write);
    for (const auto& [name, entry] : source.zip().entries()) {
      if (entry.method != Compression::Stored) continue;
      const uint32_t crc = checksum(0, source.zip().packed(entry));
      if (crc == entry.crc) continue;
      for (const int64_t offset : entry.crc_offsets) file.write_at(offset, little_endian(crc, 4));
    }
    sync(archive);
  });
}

}  // namespace tensorgrove::storage
