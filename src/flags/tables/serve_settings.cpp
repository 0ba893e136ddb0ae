#include "flags/tables/serve_settings.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "checkpoint/config.h"
#include "core/error.h"
#include "flags/tables/engine_flags.h"
#include "flags/tables/unused_flags.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

std::vector<FlagGroup> ServeSettings::flags(Serving serving) {
  std::vector<FlagGroup> groups = source.flags();
  std::ranges::move(server_flags(server_options, engine_options, serving), std::back_inserter(groups));
  groups.insert(groups.end(), {engine_flags(engine_options), parallel_flags(engine_options.parallel),
                               refused_flags(), flags_without_effect()});
  return groups;
}

// The engine could take uneven shards, but this is vLLM's rule for the flag.
void ServeSettings::check_sharding(const std::filesystem::path& model) const {
  const int size = engine_options.parallel.tensor_parallel_size;
  if (size == 1) return;
  const Config config = Config::of_model(model, engine_options.hf_overrides);
  if (const int heads = config.count("num_attention_heads"); heads % size != 0)
    fail("--tensor-parallel-size {} does not divide the checkpoint's {} query heads", size, heads);
}

Launch ServeSettings::launch() const {
  Launch launch = source.launch(engine_options, TextUse::Generation);
  launch.check_model = [this](const std::filesystem::path& model) { check_sharding(model); };
  // A headless node parses no replies.
  if (engine_options.parallel.headless) return launch;
  launch.check_tokenizer = [&parsers = server_options.generator](const Tokenizer& tokenizer) {
    const ReplyFormat format(tokenizer, parsers.reasoning_parser.value_or(""),
                             parsers.tool_call_parser.value_or(""));
  };
  return launch;
}

TextModel ServeSettings::load(std::function<void(bool failed)> ended) const {
  const std::filesystem::path folder = source.folder(launch());
  check_sharding(folder);
  return source.load(folder, engine_options, std::move(ended));
}

}  // namespace moesaic
