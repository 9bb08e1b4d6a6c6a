#include "io/bind.h"
#include "runtime/object_codec.h"
#include "runtime/paths.h"
#include "tensorgrove/leaf/write_check.h"
#include "tensorgrove/storage/archive.h"
#include "tensorgrove/storage/consolidated.h"
#include "tensorgrove/storage/mapped_file.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/object_codec.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/ragged.h"
#include "tensorgrove/storage/safetensors.h"
#include "tensorgrove/storage/text_parts.h"

namespace tensorgrove::python {
namespace {

namespace fs = std::filesystem;
using storage::Compression;
using storage::MapMode;

Compression as_compression(nb::handle given) {
  if (given.is_none()) return Compression::Stored;
  using NamedValue = std::pair<const char*, Compression>;
  for (const auto& [name, method] : {NamedValue("stored", Compression::Stored),
                                     {"deflate", Compression::Deflate},
                                     {"bzip2", Compression::Bzip2},
                                     {"lzma", Compression::Lzma}}) {
    if (given.equal(nb::str(name)) || given.equal(nb::int_(static_cast<int>(method))))
      return method;
  }
  fail(ErrorKind::Value, R"(compression must be "stored", "deflate", "bzip2" or "lzma", not )",
       nb::repr(given).c_str());
}

MapMode as_mode(nb::handle mode, MapMode fallback = MapMode::SharedIfWritable) {
  if (mode.is_none()) return fallback;
  if (mode.equal(nb::str("r"))) return MapMode::Private;
  if (mode.equal(nb::str("r+"))) return MapMode::Shared;
  fail(ErrorKind::Value, R"(mode must be None, "r" or "r+", not )", nb::repr(mode).c_str());
}

size_t threads_in(Options& options) {
  return std::max<int64_t>(options.get<int64_t>("num_threads").value_or(0), 0);
}

/// None gives an empty path. An empty string is a mistake, and throws rather than mean None.
fs::path optional_path(nb::handle path) {
  if (path.is_none()) return {};
  auto given = load<fs::path>(path);
  if (given.empty()) storage::fail_system(given, std::errc::no_such_file_or_directory);
  return given;
}

template <auto* save>
void bind_save(nb::module_& module, const char* name) {
  module.def(
      name,
      [=](const TensorDict& td, nb::handle path, const nb::kwargs& kwargs) {
        Options options(name, kwargs);
        const nb::handle archive = options.given("archive");
        const nb::handle compression = options.given("compression");
        const storage::SaveOptions chosen{
            .num_threads = threads_in(options),
            .copy_existing = options.flag("copy_existing"),
            .exists_ok = options.flag("existsok", true),
            .escapes_keys = options.flag("robust_key", true),
            .archive = archive.is_valid() ? std::optional(is_true(archive)) : std::nullopt,
            .compression = as_compression(compression.is_valid() ? compression : nb::none())};
        options.finish();
        return Any{wrapped_whole(save(td, optional_path(path), chosen))};
      },
      "td"_a, "path"_a.none(), "options"_a);
}

void bind_containers(nb::module_& module) {
  bind_save<storage::save>(module, "save");
  bind_save<storage::memmap>(module, "memmap");
  bind_save<storage::memmap_>(module, "memmap_");
  bind_save<storage::memmap_like>(module, "memmap_like");
  module.def(
      "load",
      [](const fs::path& path, nb::handle mode, const std::optional<Path>& subpath,
         const nb::kwargs& kwargs) {
        Options options("load", kwargs);
        const storage::LoadOptions chosen{
            .mode = as_mode(mode, options.flag("writes_through") ? MapMode::SharedIfWritable
                                                                 : MapMode::Guarded),
            .subpath = subpath.value_or(Path()),
            .num_threads = threads_in(options),
            .allow_pickle = options.flag("allow_pickle"),
            .escapes_keys = options.flag("robust_key", true)};
        options.finish();
        return storage::load(path, chosen);
      },
      "path"_a, "mode"_a.none(), "subpath"_a.none(), "options"_a);
  module.def("take_loaded", &storage::take_loaded, "td"_a, "loaded"_a);
  module.def("is_memmap", &storage::is_memmap, "td"_a);
  module.def("folder_of", &storage::folder_of, "td"_a);
  module.def("make_memmap", &storage::make_memmap, "td"_a, "key"_a, "tensor"_a, "copies_values"_a,
             "escapes_keys"_a);
  module.def("append_memmap", &storage::append_memmap, "path"_a, "rows"_a, "allow_pickle"_a);
  module.def(
      "load_consolidated",
      [](const fs::path& path) { return Any{wrapped_whole(storage::load_consolidated(path))}; },
      "path"_a);
  module.def("save_safetensors", &storage::save_safetensors, "td"_a, "path"_a);
  module.def("load_safetensors", &storage::load_safetensors, "path"_a);
}

void bind_archives(nb::module_& module) {
  module.def("is_archive", &storage::is_archive, "path"_a);
  module.def(
      "pack_folder",
      [](const fs::path& folder, const fs::path& archive, nb::handle compression,
         std::optional<int> level) {
        storage::pack_folder(folder, archive, as_compression(compression), level);
      },
      "folder"_a, "archive"_a, "compression"_a.none(), "level"_a.none());
  module.def("unpack_archive", &storage::unpack_archive, "archive"_a, "folder"_a);
  module.def("verify_archive", &storage::verify_archive, "archive"_a);
  module.def("refresh_checksums", &storage::refresh_checksums, "archive"_a);
}

/// The mapped file that holds the tensor's storage. Null if there is none, or it is anonymous.
const storage::Region* file_of(const Tensor& tensor) {
  const storage::Window* window = storage::window_of(tensor);
  return window == nullptr || window->region->path().empty() ? nullptr : window->region.get();
}

Any reference_to(const Tensor& tensor) {
  if (file_of(tensor) == nullptr || !storage::is_in_its_file(tensor)) return {nb::none()};
  const storage::Window& window = *storage::window_of(tensor);
  const storage::Region& region = *window.region;
  const bool is_entry = window.kind == storage::Window::Kind::Entry;
  return {nb::make_tuple(region.path(), region.is_shared(), window.offset,
                         tensor.storage().nbytes(),
                         is_entry ? nb::object(nb::int_(region.status().inode)) : nb::none(),
                         region.mode() == MapMode::Guarded, storage::identity_of(region.path()))};
}

Tensor reopen(const fs::path& path, bool is_shared, int64_t offset, int64_t size,
              std::optional<uint64_t> inode, bool is_guarded,
              const std::optional<std::string>& identity, at::ScalarType dtype,
              const c10::DimVector& sizes) {
  const MapMode mode = is_shared    ? MapMode::SharedIfWritable
                       : is_guarded ? MapMode::Guarded
                                    : MapMode::Private;
  const auto kind = inode ? storage::Window::Kind::Entry : storage::Window::Kind::Whole;
  return storage::reopen(path, {kind, mode, offset, size, identity}, dtype, sizes);
}

void bind_mappings(nb::module_& module) {
  module.def(
      "file_of",
      [](const Tensor& tensor) {
        return file_of(tensor) != nullptr ? std::optional(file_of(tensor)->path()) : std::nullopt;
      },
      "tensor"_a);
  module.def(
      "is_mapped_privately",
      [](const Tensor& tensor) {
        return file_of(tensor) != nullptr && !file_of(tensor)->is_shared();
      },
      "tensor"_a);
  module.def(
      "is_guarded",
      [](const Tensor& tensor) {
        return file_of(tensor) != nullptr && file_of(tensor)->mode() == MapMode::Guarded;
      },
      "tensor"_a);
  module.def("is_tied_to_file", &storage::is_tied_to_file, "tensor"_a);
  module.def(
      "check_write",
      [](const Tensor& target, const std::string& op, bool is_arithmetic) {
        using Kind = leaf::WriteCheck::Kind;
        leaf::WriteCheck{.op = op.c_str(), .kind = is_arithmetic ? Kind::Arithmetic : Kind::Store}(
            Trail(), target);
      },
      "target"_a, "op"_a, "is_arithmetic"_a,
      "Throws if the write is meant for a file that it would not reach.");
  module.def("reference_to", &reference_to, "tensor"_a,
             "The first arguments of `reopen`, if a named file holds the tensor's values.");
  module.def("reopen", &reopen, "path"_a, "is_shared"_a, "offset"_a, "size"_a, "inode"_a.none(),
             "is_guarded"_a = false, "identity"_a = nb::none(), nb::kw_only(), "dtype"_a,
             "shape"_a);
}

void bind_tensors(nb::module_& module) {
  module.def(
      "set_mapped_class", [](const nb::type_object& cls) { set_mapped_class(cls); }, "cls"_a);
  module.def(
      "map_file",
      [](const fs::path& path, const c10::DimVector& sizes, at::ScalarType dtype, nb::handle mode) {
        return storage::map_file(path, sizes, dtype, as_mode(mode));
      },
      "path"_a, "shape"_a, "dtype"_a, "mode"_a.none());
  module.def(
      "map_copy",
      [](const Tensor& tensor, nb::handle path, bool copies_values) {
        return storage::map_copy(tensor, optional_path(path), copies_values);
      },
      "tensor"_a, "path"_a.none(), "copies_values"_a);
  module.def("count_elements", &storage::count_elements, "sizes"_a);
  module.def("view_rows", &storage::view_rows, "flat"_a, "sizes"_a);
}

/// Owns a stage until Python calls `close`, which releases its lock without waiting for the GC.
template <class Stage>
struct Held {
  explicit Held(const fs::path& target) {
    storage::codec().blocking([&] { stage = std::make_shared<Stage>(target); });
  }
  std::shared_ptr<Stage> get() const {
    if (!stage) fail(ErrorKind::Runtime, "this save has ended");
    return stage;
  }
  std::shared_ptr<Stage> stage;
};

template <class Stage>
nb::class_<Held<Stage>> bind_stage(nb::module_& module, const char* name) {
  return nb::class_<Held<Stage>>(module, name)
      .def(nb::init<fs::path>(), "target"_a)
      .def_prop_ro("path", [](const Held<Stage>& self) { return self.get()->path(); })
      .def_prop_ro("target", [](const Held<Stage>& self) { return self.get()->target(); })
      .def("close", [](Held<Stage>& self) { self.stage.reset(); });
}

void bind_staging(nb::module_& module) {
  using storage::StagedFile;
  using storage::StagedFolder;
  bind_stage<StagedFile>(module, "StagedFile").def("commit", [](const Held<StagedFile>& self) {
    storage::codec().blocking([stage = self.get()] { stage->commit(); });
  });
  bind_stage<StagedFolder>(module, "StagedFolder")
      .def(
          "commit",
          [](const Held<StagedFolder>& self, const std::vector<fs::path>& previous) {
            const storage::FileNames names(previous.begin(), previous.end());
            storage::codec().blocking([&, stage = self.get()] { stage->commit(names); });
          },
          "previous"_a);
  module.def("current_version", &storage::current_version, "folder"_a);
  module.def(
      "recover",
      [](const fs::path& folder) { storage::codec().blocking([&] { storage::recover(folder); }); },
      "folder"_a);
}

}  // namespace

void bind_storage(nb::module_& module) {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&storage::join_text_parts));
  install_codec();
  bind_containers(module);
  bind_archives(module);
  bind_tensors(module);
  bind_mappings(module);
  bind_staging(module);
}

}  // namespace tensorgrove::python
