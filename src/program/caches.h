#pragma once

#include "program/program.h"
#include "quant/kv_cache.h"

// A model records its KV caches in the type of --dtype, and its recurrent states with logs of one token.
// Start-up may then change both.
namespace moesaic {

// Returns a buffer with one row for each KV block of a layer.
Buffer cache_buffer(const op::AttentionSpec& spec, CacheType type);

void set_cache_type(Program& program, CacheType type);

CacheType cache_type(const Buffer& cache);
// Returns the narrowest type among the caches that attention reads, or bf16 if there is none.
CacheType cache_type(const Program& program);

// Returns the widest sliding window of the program's layers, or 0 if none has one.
int widest_window(const Program& program);

// Both return a buffer with one row for each state slot of a layer. A row has room for the state and for two
// logs of `log_tokens` tokens each. A convolution logs its inputs. The delta rule logs, for each value head,
// a key, a value and the gates. Channels, keys, values and a head's gates are each padded to kStatePadding
// floats.
inline constexpr int kStatePadding = 16;
Buffer conv_state_buffer(int channels, int taps, int log_tokens);
Buffer delta_state_buffer(const op::DeltaRuleSpec& spec, int log_tokens);

// Makes room for this many tentative rows in every recurrent state.
void set_log_tokens(Program& program, int log_tokens);

}  // namespace moesaic
