#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace moesaic::hub {

enum class Hub { HuggingFace, ModelScope };

struct Settings {
  Hub hub = Hub::HuggingFace;
  std::string endpoint;  // without a final slash
  std::filesystem::path cache;
  std::string token;      // empty if there is none
  std::string ca_bundle;  // empty for the system's
  bool offline = false;
  bool show_progress = true;
  // A request counts as failed once the hub has been silent for this long.
  std::chrono::seconds listing_timeout{};
  std::chrono::seconds download_timeout{};

  // These return the names of the variables that error messages suggest.
  const char* token_variable() const { return hub == Hub::ModelScope ? "MODELSCOPE_API_TOKEN" : "HF_TOKEN"; }
  const char* cache_variable() const { return hub == Hub::ModelScope ? "MODELSCOPE_CACHE" : "HF_HOME"; }
};

// Reads the variables of the huggingface_hub Python client, with the same precedence and defaults. Under
// VLLM_USE_MODELSCOPE, the endpoint, cache and token are those of the modelscope client.
Settings settings_from_environment();

// Removes all white space from a token, which is often pasted with a newline, and goes into a header.
std::string without_spaces(std::string token);

}  // namespace moesaic::hub
