// This test checks structured output against the schemas and instances of guidance-ai/jsonschemabench, whose
// folder maskbench/data is named by MOESAIC_JSONSCHEMABENCH. MOESAIC_SCHEMAS_PER_SET changes the size of the
// sample.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "core/json.h"
#include "support/paths.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

struct Tally {
  int schemas = 0, accepted = 0;
  int valid = 0, valid_written = 0;  // These count the instances of the accepted schemas.
  int invalid = 0, invalid_written = 0;

  void print(std::string_view name) const {
    fmt::print(
        "{:<16} {:>5} of {:>5} accepted, {:>5} of {:>5} valid and {} of {} invalid instances written\n", name,
        accepted, schemas, valid_written, valid, invalid_written, invalid);
  }
};

std::map<std::string, std::vector<fs::path>> sample_sets(const fs::path& folder, std::size_t size) {
  std::map<std::string, std::vector<fs::path>> sets;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename();
    sets[name.substr(0, name.find("---") != name.npos ? name.find("---") : name.find('_'))].push_back(file);
  }
  sets.erase("Github_ultra");
  for (auto& [name, files] : sets) {
    std::ranges::sort(files);
    std::ranges::shuffle(files, std::mt19937(15));
    files.resize(std::min(files.size(), size));
  }
  return sets;
}

// Each token must be in its mask, as it must for a model to choose it.
bool can_write(const moesaic::Grammar& grammar, const Tokenizer& tokenizer, const std::string& text) {
  const auto constraint = grammar.start({.end_tokens = {*tokenizer.eos()}});
  std::vector<TokenId> tokens = tokenizer.encode(text, false);
  tokens.push_back(*tokenizer.eos());
  std::vector<std::uint32_t> mask(tokenizer.size() / 32 + 1);
  return std::ranges::all_of(tokens, [&](TokenId token) {
    constraint->fill_mask(mask);
    const bool is_allowed = (mask[token / 32] >> token % 32 & 1) != 0;
    EXPECT_EQ(constraint->accept(token), is_allowed) << text;
    return is_allowed;
  });
}

TEST(RealSchemas, AreAcceptedAndMeanWhatTheySay) {
  const char* const folder = std::getenv("MOESAIC_JSONSCHEMABENCH");
  const char* const size = std::getenv("MOESAIC_SCHEMAS_PER_SET");
  if (folder == nullptr)
    GTEST_SKIP() << "MOESAIC_JSONSCHEMABENCH does not name jsonschemabench's maskbench/data";
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  const GrammarCompiler compiler(*tokenizer);

  Tally all;
  for (const auto& [name, files] : sample_sets(folder, size ? std::stoul(size) : 100)) {
    Tally set;
    const auto count = [&](int Tally::* field, bool happened = true) {
      set.*field += happened, all.*field += happened;
    };
    for (const fs::path& file : files) {
      Json data = read_json(file);
      count(&Tally::schemas);
      std::shared_ptr<const moesaic::Grammar> grammar;
      try {
        grammar = compiler.compile(
            grammar_source({GrammarSpec::Kind::JsonSchema, file.filename(), to_text(data["schema"])}));
      } catch (const Error& refusal) {
        fmt::print("  refused: {}\n", refusal.what());
        continue;
      }
      count(&Tally::accepted);
      for (const Json& instance : data["tests"]) {
        const bool is_valid = instance["valid"];
        const bool is_written = can_write(*grammar, *tokenizer, to_text(instance["data"]));
        count(is_valid ? &Tally::valid : &Tally::invalid);
        count(is_valid ? &Tally::valid_written : &Tally::invalid_written, is_written);
        if (is_written != is_valid)
          fmt::print("  {}: {}\n", is_valid ? "banned" : "LET THROUGH", file.filename().string());
      }
    }
    set.print(name);
  }
  all.print("all");
  ASSERT_GT(all.valid, 0);
  EXPECT_GE(all.accepted, 0.93 * all.schemas);
  EXPECT_GE(all.valid_written, 0.98 * all.valid);
  EXPECT_EQ(all.invalid_written, 0);
}

}  // namespace
}  // namespace moesaic
