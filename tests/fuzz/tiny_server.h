#pragma once

#include <filesystem>

#include "generate/input/input_processor.h"
#include "server/openai/request_reader.h"
#include "support/paths.h"

namespace moesaic {

// Holds the parts of a server that read requests, over a tiny model.
struct TinyServer {
  static const TinyServer& get() {
    static const TinyServer server;
    return server;
  }

  const std::filesystem::path folder = test::tiny_checkpoint("qwen3-moe-w8a8-dynamic");
  const TextModel model{folder, folder, {.max_model_len = 1024, .threads = 1}, {}, {}};
  const ServerOptions options{
      .served_names = {"model"},
      .generator = {
          .reasoning_parser = "qwen3", .tool_call_parser = "hermes", .enable_auto_tool_choice = true}};
  const RequestReader requests{model, options};
  const InputProcessor inputs{model, options.generator};
};

}  // namespace moesaic
