#include "generate/defaults.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "support/paths.h"

namespace moesaic {
namespace {

class Defaults : public testing::Test {
 protected:
  Defaults() {
    checkpoint.write(
        "generation_config.json",
        R"({"eos_token_id": [3, 2], "temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25})");
  }

  GenerationDefaults read(const EngineOptions& options) const {
    return read_generation_defaults(checkpoint.path(), Config::parse(R"({"eos_token_id": 2})", "config.json"),
                                    options);
  }

  test::ScratchFolder checkpoint;
  test::ScratchFolder other;
};

TEST_F(Defaults, OverridesAreLaidOverTheCheckpointsFile) {
  const GenerationDefaults defaults =
      read({.override_generation_config = R"({"top_k": -1, "max_new_tokens": 7})"});
  EXPECT_EQ(defaults.sampling.temperature, 0.5);
  EXPECT_EQ(defaults.sampling.top_k, 0);
  EXPECT_EQ(defaults.penalties.repetition, 1.25);
  EXPECT_EQ(defaults.chat_tokens, 7);
  EXPECT_EQ(defaults.eos_tokens, (std::vector{3, 2}));
}

TEST_F(Defaults, AMultimodalModelsEndTokenIsUnderItsTextConfig) {
  const Config config = Config::parse(R"({"text_config": {"eos_token_id": 5}})", "config.json");
  EXPECT_EQ(read_generation_defaults(other.path(), config, {}).eos_tokens, std::vector{5});
}

TEST_F(Defaults, AnotherSourceKeepsOnlyTheEndTokensOfTheCheckpoint) {
  other.write("generation_config.json", R"({"eos_token_id": 9, "top_p": 0.5})");
  for (const std::string& source : {std::string("vllm"), other.path().string()}) {
    const GenerationDefaults defaults = read({.generation_config = source});
    EXPECT_EQ(defaults.sampling.temperature, 1);
    EXPECT_EQ(defaults.penalties.repetition, 1);
    EXPECT_EQ(defaults.sampling.top_p, source == "vllm" ? 1 : 0.5);
    EXPECT_EQ(defaults.eos_tokens, (source == "vllm" ? std::vector{3, 2} : std::vector{3, 2, 9}));
  }
}

TEST_F(Defaults, FaultsNameTheFlag) {
  const std::vector<std::pair<EngineOptions, std::string>> faults{
      {{.generation_config = other.path()}, "--generation-config"},
      {{.override_generation_config = "[]"}, "--override-generation-config"},
      {{.override_generation_config = R"({"repetition_penalty": 0})"},
       "--override-generation-config: repetition_penalty"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { read(fault.first); }, testing::ThrowsMessage<Error>(testing::HasSubstr(fault.second)));
  }
}

}  // namespace
}  // namespace moesaic
