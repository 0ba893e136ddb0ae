#include "tools/inspect/lone_config.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "checkpoint/dialects/dialect.h"
#include "checkpoint/foreign_formats.h"
#include "core/error.h"
#include "core/memory/allocation.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigName = "config.json";
// A config that describes every tensor of the largest models has about 20 MiB.
constexpr std::size_t kMaxConfigBytes = std::size_t{64} << 20;

void check_config_size(const fs::path& path, std::uintmax_t bytes) {
  if (bytes <= kMaxConfigBytes) return;
  fail("{} has over {}, so it is no config; give the checkpoint's folder", path.string(),
       format_bytes(kMaxConfigBytes));
}

// A hub's cache names its files by their hashes. Such a file opens with a 64-bit length, and then JSON.
bool is_safetensors_file(const fs::path& path) {
  std::array<char, 9> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return path.extension() == ".safetensors" ||
         std::string_view(start.data(), start.size()).ends_with(std::string_view("\0\0\0\0{", 5));
}

bool holds_only_config(const fs::path& folder) {
  const auto is_config_or_hidden = [](const fs::path& file) {
    return file.filename() == kConfigName || file.filename().native().starts_with('.');
  };
  return fs::is_regular_file(folder / kConfigName) &&
         std::ranges::all_of(fs::directory_iterator(folder), is_config_or_hidden, &fs::directory_entry::path);
}

bool tells_of_weights(const fs::path& file) {
  const std::string name = file.filename();
  return name.ends_with(".safetensors") || name.starts_with("quant_model_description") ||
         name == kModelOptSettings;
}

Descriptor copy_to_memory(const fs::path& pipe) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("{}: {}", pipe.string(), std::generic_category().message(errno));
  };
  Descriptor copy(memfd_create("config", MFD_CLOEXEC));
  std::ifstream input(pipe, std::ios::binary);
  check(copy && input);
  std::array<char, 1 << 16> piece{};
  for (std::size_t bytes = 0; input; bytes += input.gcount()) {
    input.read(piece.data(), piece.size());
    check_config_size(pipe, bytes + input.gcount());
    check(!input.bad() && write(copy.get(), piece.data(), input.gcount()) == input.gcount());
  }
  return copy;
}

}  // namespace

LoneConfig::LoneConfig(fs::path given) : given_(std::move(given)) {
  if (fs::is_regular_file(given_)) {
    check_config_size(given_, fs::file_size(given_));
  } else {
    copy_ = copy_to_memory(given_);
  }
}

std::optional<LoneConfig> LoneConfig::find(const fs::path& model) {
  std::error_code missing;
  const fs::file_status status = fs::status(model, missing);
  if (missing) return std::nullopt;
  if (fs::is_directory(status)) {
    if (!holds_only_config(model)) return std::nullopt;
    return LoneConfig(model / kConfigName);
  }
  if (fs::is_regular_file(status) && (holds_only_gguf(model) || is_safetensors_file(model)))
    return std::nullopt;
  return LoneConfig(model);
}

fs::path LoneConfig::file() const {
  return copy_ ? fs::path(fmt::format("/proc/self/fd/{}", copy_.get())) : given_;
}

std::string LoneConfig::with_given_name(std::string message) const {
  boost::replace_all(message, file().string(), given_.string());
  return message;
}

std::optional<fs::path> LoneConfig::checkpoint_folder() const {
  if (given_.filename() != kConfigName) return std::nullopt;
  fs::path folder = given_.has_parent_path() ? given_.parent_path() : ".";
  std::error_code unreadable;
  if (std::ranges::none_of(fs::directory_iterator(folder, unreadable), tells_of_weights,
                           &fs::directory_entry::path))
    return std::nullopt;
  return folder;
}

}  // namespace moesaic
