// Gives the same bytes to every reader of files. `make fuzz` builds this with libFuzzer, and the
// tests replay what it has found.

#include "fuzz/target.h"

#include <sstream>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/consolidated.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/ragged.h"
#include "tensorgrove/storage/safetensors.h"
#include "tensorgrove/tables/csv/columns.h"
#include "tensorgrove/tables/from_table.h"

namespace tensorgrove::storage {
namespace {

/// Names and contents by turns, each ended by a record separator. Unlike an archive, it has no
/// checksums that would stop changed metadata before it is read.
class Listed final : public Tree {
 public:
  explicit Listed(Bytes bytes) : Tree("listed") {
    std::istringstream parts{std::string(bytes)};
    for (std::string name; std::getline(parts, name, '\x1E');)
      std::getline(parts, files_[name], '\x1E');
  }

  bool has(const std::string& name) const override { return files_.contains(name); }

  std::string read(const std::string& name, int64_t /*limit*/) const override {
    if (!has(name)) fail_missing(name);
    return files_.at(name);
  }

  Tensor tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) override {
    const std::string bytes = read(name, 0);
    if (std::ssize(bytes) < byte_count(sizes, dtype)) fail_damaged(name, "it is short");
    Tensor result = leaf::allocate(sizes, dtype);
    bytes.copy(static_cast<char*>(result.mutable_data_ptr()), result.nbytes());
    return result;
  }

 private:
  std::map<std::string, std::string> files_;
};

/// Reads every byte that was loaded. Any exception but the one for a bad file escapes.
int loads(c10::function_ref<TensorDict()> load_one) {
  TensorDict td;
  try {
    td = load_one();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Format) throw;
    return 0;
  }
  for (const Tensor& tensor : Value(td).is_nested() ? tensors_of(td) : std::vector<Tensor>()) {
    if (tensor.is_nested() || tensor.is_contiguous())
      content_of("fuzz", Trail(), tensor).stream([](Bytes bytes) { checksum(0, bytes); });
  }
  return 1;
}

/// The first line has the names. Rows that need a parser are passed over.
void check_table(Bytes bytes, char delimiter) {
  CsvTokenizer tokenizer(bytes);
  std::vector<std::string> names;
  std::istringstream header{std::string(tokenizer.read_line())};
  for (std::string name; std::getline(header, name, delimiter);) names.push_back(name);
  tokenizer.start_table(names.size());
  do {
    tokenizer.add_plain_rows(delimiter, bytes.ends_with(' '));
  } while (!tokenizer.read_line().empty());
  try {
    from_table(read_columns(tokenizer, names, {.delimiter = {delimiter}}), {.expand = true});
  } catch (const Error&) {
    return;
  }
}

void check_json(Bytes bytes) {
  std::string written;
  try {
    written = Json::parse(bytes).dump();
  } catch (const Error&) {
    return;
  }
  TORCH_CHECK(Json::parse(written).dump() == written, "JSON changed: ", written);
}

}  // namespace

int count_readers_that_accept(Bytes bytes) {
  check_json(bytes);
  if (bytes.starts_with("csv")) check_table(bytes, bytes.starts_with("csv;") ? ';' : ',');
  File file = File::anonymous();
  file.append(bytes);
  const fs::path path = "/dev/fd/" + std::to_string(file.descriptor());
  Listed listed(bytes);
  list_tree(listed);
  return loads([&] { return load(path); }) + loads([&] { return load_consolidated(path); }) +
         loads([&] { return load_safetensors(path); }) +
         loads([&] { return read_tree(listed, "", {}).front().node; });
}

}  // namespace tensorgrove::storage

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorgrove::storage::count_readers_that_accept({reinterpret_cast<const char*>(data), size});
  return 0;
}
