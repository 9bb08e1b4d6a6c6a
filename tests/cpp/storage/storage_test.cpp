#include <unistd.h>

#include "fuzz/target.h"
#include "support.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/storage/consolidated.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/object_codec.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/safetensors.h"

namespace tensorgrove::storage {
namespace {

const fs::path kFormats = TENSORGROVE_FORMATS;

class Storage : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  static TensorDict sample() {
    const TensorDict td = make_tensordict({{{"next", "x"}, at::arange(6).view({3, 2})}}, {3});
    set(td, "config", non_tensor(json_object(Json::parse(R"({"rate": [1e-3, NaN]})"))));
    set(td, "name", non_tensor(ObjectArray({Object("a"), Object("b"), Object()}, {3})));
    return td;
  }

  static std::string text_at(const TensorDict& td, const Path& path, int64_t row) {
    return as_non_tensor(index(td, {SymInt(row)}).child(path)).front().text();
  }

  static void expect_sample(const TensorDict& td) {
    EXPECT_TRUE(td.tensor({"next", "x"}).equal(at::arange(6).view({3, 2})));
    EXPECT_EQ(text_at(td, "config", 0), R"({"rate":[1e-3,NaN]})");
    EXPECT_EQ(text_at(td, "name", 1), "b");
    EXPECT_EQ(text_at(td, "name", 2), "None");
  }

  const fs::path folder = fs::temp_directory_path() / ("tensorgrove-" + std::to_string(getpid()));
};

TEST_F(Storage, EveryFormatReturnsTheData) {
  save(sample(), folder / "tree", {.num_threads = 2});
  expect_sample(load(folder / "tree"));
  for (const auto method :
       {Compression::Stored, Compression::Deflate, Compression::Bzip2, Compression::Lzma}) {
    save(sample(), folder / "data.tdz", {.compression = method});
    expect_sample(load(folder / "data.tdz", {.num_threads = 2}));
  }
  EXPECT_TRUE(is_consolidated(save_consolidated(sample(), folder / "one")));
  expect_sample(load_consolidated(folder / "one"));
  save_safetensors(sample(), folder / "safe");
  expect_sample(load_safetensors(folder / "safe"));
}

TEST_F(Storage, RowsAreWrittenAndAppended) {
  const TensorDict mapped = memmap(sample(), folder);
  EXPECT_TRUE(is_memmap(mapped));
  assign(mapped, {SymInt(0)}, index(sample(), {SymInt(1)}));
  append_memmap(folder, sample());
  const TensorDict td = load(folder);
  EXPECT_EQ(td.tensor({"next", "x"}).sum().item<int64_t>(), 34);
  EXPECT_EQ(text_at(td, "name", 0), "b");
  EXPECT_EQ(text_at(td, "name", 3), "a");
}

TEST_F(Storage, WritesNeedAModeAndACurrentFile) {
  const TensorDict mapped = save(sample(), folder);
  const TensorDict row = index(sample(), {SymInt(1)});
  EXPECT_THROW(assign(load(folder), {SymInt(0)}, row), Error);
  assign(load(folder, {.mode = MapMode::Private}), {SymInt(0)}, row);
  expect_sample(mapped);
  assign(load(folder, {.mode = MapMode::Shared}), {SymInt(0)}, row);
  EXPECT_EQ(text_at(mapped, "name", 0), "b");
  save(sample(), folder);
  EXPECT_THROW(assign(mapped, {SymInt(0)}, row), Error);
  expect_sample(load(folder));
}

TEST_F(Storage, WhatPythonWroteIsReadAndWrittenAgain) {
  save(load(kFormats / "v1/sample.tdz"), folder);
  const TensorDict td = load(folder);
  EXPECT_EQ(td.child("tensorclass")->header.tag.class_name(), "support.saved.Reading");
  EXPECT_EQ(td.tensor({"jagged", "rows"}).unbind()[2].sum().item<float>(), 14);
  EXPECT_EQ(text_at(td.child("objects"), "pairs", 1), "[3,4]");
}

TEST_F(Storage, DamagedFilesAreRefused) {
  int files = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFormats / "damaged")) {
    EXPECT_EQ(count_readers_that_accept(File::open(entry).read(INT32_MAX)), 0) << entry;
    ++files;
  }
  EXPECT_GT(files, 0);
  EXPECT_EQ(count_readers_that_accept(File::open(kFormats / "v1/sample.tdz").read(INT32_MAX)), 1);
}

TEST(Json, RefusesWhatIsNotJson) {
  for (const char* text : {"", "[1,]", R"({"a":1,"a":2})", "01", "1.", R"("\x")", "\"\xC0\x80\"",
                           "\"\xE2\x82\"", R"("\u12")", "[] []", "\"\n\""})
    EXPECT_THROW(Json::parse(text), Error) << text;
  EXPECT_EQ(Json::parse(R"( ["\ud83c\udf32\ud800\/", -Infinity] )").dump(),
            "[\"🌲\\ud800/\",-Infinity]");
}

}  // namespace
}  // namespace tensorgrove::storage
