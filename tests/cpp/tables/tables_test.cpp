#include <unistd.h>

#include <fstream>

#include "support.h"
#include "tensorgrove/tables/csv/columns.h"

namespace tensorgrove {
namespace {

TensorDict texts(std::vector<Object> items) {
  const int64_t count = std::ssize(items);
  return non_tensor(ObjectArray(std::move(items), count));
}

bool same(const TensorDict& a, const TensorDict& b) {
  return batch_of(a) == batch_of(b) && all(compare(a, b, Comparison::Equal));
}

TEST(Tables, FromTableUndoesExpand) {
  const Table table = to_table("test", sample(), {.expand = true});
  Texts names;
  for (const TableColumn& column : table.columns) names.push_back(column.name);
  EXPECT_EQ(names, (Texts{"[0]", "[1]", "a", "n.b[0]", "n.b[1]"}));
  EXPECT_TRUE(same(from_table(table, {.expand = true}), sample()));
  EXPECT_TRUE(same(from_table(table, {.like = sample()}), sample()));
  EXPECT_EQ(batch_of(from_table(table)), Sizes{12});
}

TEST(Tables, ArrowSharesTensorsAndOutlivesTheirContainer) {
  TensorDict td = make_tensordict(
      {{{"n", "b"}, counting({2, 3})}, {"t", texts({Object("a"), Object("b")})}}, {2});
  const void* address = td.tensor({"n", "b"}).const_data_ptr();
  ArrowArrayStream stream = to_arrow(std::exchange(td, {}));
  td = from_table(read_arrow(stream, {.shares = arrow::is_exported_tensor}));
  EXPECT_EQ(stream.release, nullptr);
  EXPECT_EQ(td.tensor({"n", "b"}).const_data_ptr(), address);
  EXPECT_TRUE(td.tensor({"n", "b"}).equal(counting({2, 3})));
  EXPECT_EQ(as_non_tensor(td.child("t")).array().items().at(1).text(), "b");
  td = {};
  EXPECT_FALSE(arrow::is_exported_tensor(address));
}

TEST(Tables, AnArrowChildMayOutliveItsParent) {
  ArrowArrayStream stream = to_arrow(make_tensordict({{"a", counting({3})}}, {3}));
  ArrowArray batch{};
  ASSERT_EQ(stream.get_next(&stream, &batch), 0);
  const std::shared_ptr<ArrowArray> child = arrow::adopt(*batch.children[0]);
  batch.release(&batch);
  stream.release(&stream);
  EXPECT_EQ(static_cast<const float*>(child->buffers[1])[2], 2);
}

TEST(Tables, WriteCsvAndJson) {
  const Table table = to_table(
      "test", make_tensordict({{"x", counting({2})}, {"t", texts({Object("=1"), Object()})}}, {2}));
  const std::string path = c10::str(testing::TempDir(), "tables-test-", getpid(), ".csv");
  write_csv(table, path);
  std::stringstream csv;
  csv << std::ifstream(path).rdbuf();
  std::filesystem::remove(path);
  EXPECT_EQ(csv.str(), "x,t\n0.0,'=1\n1.0,\n");
  std::string json;
  write_json(table, [&](std::string_view part) { json += part; }, {.lines = true});
  EXPECT_EQ(json, "{\"x\":0.0,\"t\":\"=1\"}\n{\"x\":1.0,\"t\":null}\n");
}

TEST(Tables, ATokenizerTakesPlainRowsAndParsedOnes) {
  CsvTokenizer tokenizer("x;t\r\n1.234,5;\"a;b\"\r\n2;\"c\"\"\"\r\n-0,5;'=d");
  tokenizer.seek(1);
  tokenizer.start_table(2);
  tokenizer.add_plain_rows(';', false);
  EXPECT_EQ(tokenizer.read_line(), "2;\"c\"\"\"\r\n");
  tokenizer.add_row(tokenizer.lines_read(), std::vector<std::string_view>{"2", "c\""});
  tokenizer.add_plain_rows(';', false);
  const Table table =
      read_columns(tokenizer, std::vector<std::string>{"x", "t"}, {.delimiter = ";"});
  std::string csv;
  write_csv(table, [&](std::string_view part) { csv += part; }, {.escape_formulas = false});
  EXPECT_EQ(csv, "x,t\n1234.5,\"a;b\"\n2.0,\"c\"\"\"\n-0.5,=d\n");
}

TEST(Tables, NullsNeverRoundAnInteger) {
  const std::vector<std::string_view> cells{"9007199254740993", ""};
  const Table table{.rows = 2, .columns = {parse_cells("id", cells)}};
  EXPECT_TRUE(fails(ErrorKind::Value, "would round", [&] { from_table(table); }));
  EXPECT_TRUE(from_table(table, {.nulls = Nulls::Fill})
                  .tensor("id")
                  .equal(positions({9007199254740993, 0})));
}

}  // namespace
}  // namespace tensorgrove
