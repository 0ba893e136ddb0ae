#pragma once

#include <memory>
#include <string_view>

#include "comm/device_link.h"
#include "program/backend.h"

namespace moesaic {

struct BackendOptions {
  int index = 0;    // which of the visible devices
  int threads = 1;  // host threads, which a device with its own memory uses only to load weights
  LaunchMode launch_mode = LaunchMode::Replay;
  std::string_view isa = "auto";
  bool round_matmul_inputs =
      false;  // lets float matmuls round their inputs to bf16, and a GPU all activations
};

// A Device holds all that start-up needs to know of one kind of device. Each back end's folder defines one,
// and engine/startup/devices.cpp lists them.
struct Device {
  std::string_view name;  // the value of --device
  // The host computes in its own memory, with one rank for each NUMA node. Any other device has its own
  // memory, runs one rank, and always tiles its weights.
  bool is_host = false;
  bool has_f32_cache = false;  // if not, --dtype float32 means bfloat16
  // One launch of the lm_head takes at most this many rows, which bounds the memory of the logits.
  int lm_head_rows = 32;

  // Returns how many devices are visible, and never throws. The host counts as none.
  int (*count)() = [] { return 0; };
  // Throws an Error that names the flag if this build or this machine cannot give what is asked for.
  std::unique_ptr<Backend> (*make_backend)(const BackendOptions& options) = nullptr;
  // A device has no make_link if its collectives can only go through host memory.
  std::unique_ptr<comm::DeviceLink> (*make_link)(int index, bool between_nodes) = nullptr;
};

}  // namespace moesaic
