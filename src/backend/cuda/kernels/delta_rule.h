#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

// A head's state is stored in fragments of this many keys and 8 values, which a warp loads with one float4
// for each lane.
inline constexpr int kFragmentKeys = 16;
// A warp's registers hold all keys of its values.
inline constexpr int kMaxDeltaKeyDim = 256;
// In KDA, shared memory also holds a decay for each key channel.
inline constexpr int kMaxKdaKeyDim = 128;

// In a state slot, each value head has its state and then its two logs. The state is
// [8 values][fragment][lane][4]. A log has each token's inputs as the op got them: its key, its value, and
// `a` and `b`. All sizes count floats.
struct DeltaStateLayout {
  int padded_key = 0;
  int padded_value = 0;
  int logged_token = 0;
  int log_tokens = 0;

  __host__ __device__ int log_offset(int log, int token) const {
    return padded_key * padded_value + (log * log_tokens + token) * logged_token;
  }
  __host__ __device__ int head_size() const { return log_offset(2, 0); }
};

struct DeltaRuleArguments {
  LiveRows sequences;
  DeviceRows qkv, a, b, updates, state, output;
  int key_heads = 0, value_heads = 0;
  int key_dim = 0, value_dim = 0;
  float gate_lower_bound = 0;  // negative in KDA
  DeltaStateLayout layout;
  const float* decay_rates = nullptr;
  const float* dt_biases = nullptr;
};

// `sequences` is the most that the step can have.
cudaError_t launch_delta_rule(const DeltaRuleArguments& arguments, int sequences, cudaStream_t stream);

}  // namespace moesaic::cuda
