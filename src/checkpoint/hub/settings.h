#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace moesaic::hub {

struct Settings {
  std::string endpoint;  // without a final slash
  std::filesystem::path cache;
  std::string token;      // empty if there is none
  std::string ca_bundle;  // empty for the system's
  bool offline = false;
  bool show_progress = true;
  // How long the hub may stay silent before a request counts as failed.
  std::chrono::seconds listing_timeout{};
  std::chrono::seconds download_timeout{};
};

// Reads the variables of the huggingface_hub Python client, with the same precedence and defaults.
Settings settings_from_environment();

}  // namespace moesaic::hub
