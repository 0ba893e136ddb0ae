#include "backend/cuda/kernels/delta_rule.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"
#include "program/state_update.h"

// The columns of a head's state, one for each value channel, evolve independently. So a block takes 32
// columns of one head along one sequence, and keeps them in registers: a team of 8 lanes has two columns, and
// each of its lanes every eighth key.
//
// Tokens pass through shared memory in tiles of 16. Each team prepares one token of a tile, which it has
// fetched while the block went through the tile before.
//
// A token meets the same instructions whether it is a row or is replayed, and the order of every sum depends
// only on key_dim.
//
// In KDA each key channel has a decay of its own, which its lane applies to the state before the token's
// other work.
namespace moesaic::cuda {
namespace {

constexpr int kDeltaThreads = 128;
constexpr int kTeamLanes = 8;
constexpr int kTeams = kDeltaThreads / kTeamLanes;
constexpr int kWarpTeams = kWarpSize / kTeamLanes;
constexpr int kBlockColumns = 2 * kTeams;
constexpr int kLaneValues = kBlockColumns / kTeamLanes;  // which a lane fetches of its team's token
static_assert(kFragmentKeys == 2 * kTeamLanes && kBlockColumns == kWarpSize);

__device__ int team_index() { return Block::rank() / kTeamLanes; }
__device__ int team_lane() { return Block::rank() % kTeamLanes; }
__device__ float team_sum(float value) { return Warp::reduce<kTeamLanes>(value, Sum{}); }

// An Assignment names the columns that a block has, and the tokens that they go through.
class Assignment {
 public:
  __host__ __device__ static int head_blocks(const DeltaRuleArguments& a) {
    return ceil_div(a.value_dim, int{kBlockColumns});
  }
  // The sequence is the slowest index, so that the blocks of padding come after all that have work.
  __device__ static int sequence(const DeltaRuleArguments& a) {
    return static_cast<int>(blockIdx.x) / head_blocks(a) / a.value_heads;
  }

  __device__ explicit Assignment(const DeltaRuleArguments& a)
      : update(*a.updates.row<StateUpdate>(sequence(a))),
        head(static_cast<int>(blockIdx.x) / head_blocks(a) % a.value_heads),
        first_column(static_cast<int>(blockIdx.x) % head_blocks(a) * kBlockColumns),
        replayed(update.replayed),
        tokens(update.replayed + update.rows),
        a_(a) {}

  __device__ int row_of(int token) const { return update.first_row + token - replayed; }
  __device__ float* head_in(StateSlotId slot) const {
    return a_.state.row<float>(slot) + head * a_.layout.head_size();
  }

  const StateUpdate& update;
  const int head, first_column, replayed, tokens;

 private:
  const DeltaRuleArguments& a_;
};

// A token in shared memory has all that the recurrence needs of it.
template <int kFragments, bool kKda>
struct StagedToken {
  float4 keys_and_queries[kFragments][kTeamLanes];  // a lane's two keys and then its two queries, normalized
  alignas(float2) float values[kBlockColumns];
  alignas(float2) float outputs[kBlockColumns];
  float2 key_decays[kKda ? kFragments : 1][kTeamLanes];  // in KDA, for a lane's two keys
  float decay, beta, key_dot_query;
};

// This is one lane's share of a token's inputs. Channels past the head's end are zero.
template <int kFragments, bool kKda>
class FetchedToken {
 public:
  __device__ void fetch(const DeltaRuleArguments& a, const Assignment& own, int token) {
    const float *query, *key, *value, *gate_a, *gate_b;
    if (token < own.replayed) {
      key = own.head_in(own.update.source) + a.layout.log_offset(own.update.log, token);
      query = key;  // any will do, since the result is dropped
      value = key + a.layout.padded_key;
      gate_a = value + a.layout.padded_value;
      gate_b = gate_a + decay_width(a);
    } else {
      const int row = own.row_of(token);
      query = a.qkv.row<float>(row) + own.head / (a.value_heads / a.key_heads) * a.key_dim;
      key = query + a.key_heads * a.key_dim;
      value = a.qkv.row<float>(row) + 2 * a.key_heads * a.key_dim + own.head * a.value_dim;
      gate_a = a.a.row<float>(row) + own.head * decay_width(a);
      gate_b = a.b.row<float>(row) + own.head;
    }
    for_each_channel<kLaneKeys>(0, [&](int i, int channel) {
      keys_[i] = channel < a.key_dim ? key[channel] : 0;
      queries_[i] = channel < a.key_dim ? query[channel] : 0;
    });
    for_each_channel<kLaneValues>(own.first_column, [&](int i, int channel) {
      values_[i] = channel < a.value_dim ? value[channel] : 0;
    });
    if constexpr (kKda) {
      for_each_channel<kLaneKeys>(
          0, [&](int i, int channel) { a_[i] = channel < a.key_dim ? gate_a[channel] : 0; });
    } else {
      a_[0] = *gate_a;
    }
    b_ = *gate_b;
  }

  // Each block of a head logs its own values, and the first also logs what they all share.
  __device__ void log(const DeltaRuleArguments& a, const Assignment& own, float* key) const {
    float* value = key + a.layout.padded_key;
    for_each_channel<kLaneValues>(own.first_column, [&](int i, int channel) {
      if (channel < a.value_dim) value[channel] = values_[i];
    });
    if (own.first_column != 0) return;
    for_each_channel<kLaneKeys>(0, [&](int i, int channel) {
      if (channel < a.key_dim) key[channel] = keys_[i];
    });
    float* gates = value + a.layout.padded_value;
    for_each_channel<kLaneDecays>(0, [&](int i, int channel) {
      if (channel < decay_width(a)) gates[channel] = a_[i];
    });
    if (team_lane() == 0) gates[decay_width(a)] = b_;
  }

  // All lanes of a warp must make this call.
  __device__ void stage(const DeltaRuleArguments& a, int head, StagedToken<kFragments, kKda>& to) const {
    constexpr float kEpsilon = 1e-6F;
    const float key_factor = 1 / sqrtf(dot(keys_, keys_) + kEpsilon);
    const float query_factor =
        1 / (sqrtf(dot(queries_, queries_) + kEpsilon) * sqrtf(static_cast<float>(a.key_dim)));
    const float key_dot_query = dot(keys_, queries_) * key_factor * query_factor;
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      to.keys_and_queries[f][team_lane()] = {keys_[2 * f] * key_factor, keys_[2 * f + 1] * key_factor,
                                             queries_[2 * f] * query_factor,
                                             queries_[2 * f + 1] * query_factor};
    }
    for_each_channel<kLaneValues>(0, [&](int i, int column) { to.values[column] = values_[i]; });
    if constexpr (kKda) stage_key_decays(a, head, to);
    if (team_lane() != 0) return;
    if constexpr (!kKda) to.decay = expf(-a.decay_rates[head] * softplus(a_[0] + a.dt_biases[head]));
    to.beta = sigmoid(b_);
    to.key_dot_query = key_dot_query;
  }

 private:
  static constexpr int kLaneKeys = 2 * kFragments;
  static constexpr int kLaneDecays = kKda ? kLaneKeys : 1;

  __device__ static int decay_width(const DeltaRuleArguments& a) { return kKda ? a.key_dim : 1; }

  __device__ void stage_key_decays(const DeltaRuleArguments& a, int head,
                                   StagedToken<kFragments, kKda>& to) const {
    for_each_channel<kLaneDecays>(0, [&](int i, int channel) {
      const float bias = channel < a.key_dim ? a.dt_biases[head * a.key_dim + channel] : 0;
      float2& pair = to.key_decays[i / 2][team_lane()];
      (i % 2 == 0 ? pair.x : pair.y) =
          expf(a.gate_lower_bound * sigmoid(a.decay_rates[head] * (a_[i] + bias)));
    });
  }

  // A team's lanes take neighbouring channels, so that together they load a whole sector.
  template <int kCount, typename Visit>
  __device__ static void for_each_channel(int first, Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(i, first + i * kTeamLanes + team_lane());
  }

  __device__ static float dot(const float (&x)[kLaneKeys], const float (&y)[kLaneKeys]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) sum = fmaf(x[i], y[i], sum);
    return team_sum(sum);
  }

  float keys_[kLaneKeys], queries_[kLaneKeys], values_[kLaneValues];
  float a_[kLaneDecays], b_;
};

// These are one warp's columns of the state. In each fragment, a lane has its first key's two columns, and
// then its second key's.
template <int kFragments, bool kKda>
class StateColumns {
 public:
  __device__ StateColumns(const DeltaRuleArguments& a, const Assignment& own)
      : own_(own),
        first_column_(own.first_column + 2 * kWarpTeams * warp_index()),
        stored_fragments_(first_column_ < a.value_dim ? a.layout.padded_key / kFragmentKeys : 0),
        next_store_after_(own.update.stores[0].after) {
    if (own.update.source == kNoStateSlot) return;
    const float4* from = fragments_in(own.update.source);
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      if (f < stored_fragments_) state_[f] = from[f * kWarpSize];
    }
  }

  // A head's last block may have warps beyond its values, which only help to stage tokens.
  __device__ bool exist() const { return stored_fragments_ > 0; }

  // The new state is decay * S + k delta^T, so its product with the query follows from the old state's. Both
  // of a token's sums over the team are therefore in flight together.
  __device__ void advance(StagedToken<kFragments, kKda>& token) {
    const float2 value = reinterpret_cast<const float2*>(token.values)[team_index()];
    const float decay = kKda ? 1 : token.decay;
    float2 keys[kFragments];
    float2 recalled{0, 0};
    float2 output{0, 0};
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const float4 x = token.keys_and_queries[f][team_lane()];
      keys[f] = {x.x, x.y};
      if constexpr (kKda) {
        const float2 d = token.key_decays[f][team_lane()];
        const float4 s = state_[f];
        state_[f] = {d.x * s.x, d.x * s.y, d.y * s.z, d.y * s.w};
      }
      add_products(recalled, state_[f], x.x, x.y);
      add_products(output, state_[f], x.z, x.w);
    }
    recalled = {team_sum(recalled.x), team_sum(recalled.y)};
    output = {team_sum(output.x), team_sum(output.y)};

    const float2 delta{token.beta * fmaf(-decay, recalled.x, value.x),
                       token.beta * fmaf(-decay, recalled.y, value.y)};
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      const float4 s = state_[f];
      state_[f] = {fmaf(keys[f].x, delta.x, decay * s.x), fmaf(keys[f].x, delta.y, decay * s.y),
                   fmaf(keys[f].y, delta.x, decay * s.z), fmaf(keys[f].y, delta.y, decay * s.w)};
    }
    if (team_lane() == 0) {
      reinterpret_cast<float2*>(token.outputs)[team_index()] = {
          fmaf(token.key_dot_query, delta.x, decay * output.x),
          fmaf(token.key_dot_query, delta.y, decay * output.y)};
    }
  }

  // Makes the stores that are due after this many tokens.
  __device__ void store_after(int tokens) {
    const StateUpdate& update = own_.update;
    while (next_store_after_ == tokens) {
      float4* to = fragments_in(update.stores[next_store_].slot);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        if (f < stored_fragments_) to[f * kWarpSize] = state_[f];
      }
      next_store_after_ = ++next_store_ < update.store_count ? update.stores[next_store_].after : -1;
    }
  }

 private:
  __device__ static void add_products(float2& sums, float4 state, float first, float second) {
    sums = {fmaf(state.z, second, fmaf(state.x, first, sums.x)),
            fmaf(state.w, second, fmaf(state.y, first, sums.y))};
  }

  __device__ float4* fragments_in(StateSlotId slot) const {
    return reinterpret_cast<float4*>(own_.head_in(slot) + first_column_ * stored_fragments_ * kFragmentKeys) +
           lane_index();
  }

  const Assignment& own_;
  const int first_column_, stored_fragments_;
  int next_store_ = 0;
  int next_store_after_;
  float4 state_[kFragments] = {};
};

template <int kFragments, bool kKda>
__global__ void __launch_bounds__(kDeltaThreads, kFragments <= 8 && !kKda ? 3 : 2)
    delta_rule(const __grid_constant__ DeltaRuleArguments a) {
  __shared__ StagedToken<kFragments, kKda> tile[kTeams];
  if (Assignment::sequence(a) >= a.sequences.count()) return;
  const Assignment own(a);
  const StateUpdate::Store last_store = own.update.stores[own.update.store_count - 1];

  // Teams past the last token repeat it, unless their whole warp can rest.
  const auto warp_has_tokens = [&](int first) { return first + warp_index() * kWarpTeams < own.tokens; };
  FetchedToken<kFragments, kKda> fetched{};
  const auto fetch = [&](int first) {
    if (warp_has_tokens(first)) fetched.fetch(a, own, std::min(first + team_index(), own.tokens - 1));
  };
  fetch(0);
  StateColumns<kFragments, kKda> columns(a, own);
  columns.store_after(0);

  for (int first = 0; first < own.tokens; first += kTeams) {
    if (warp_has_tokens(first)) fetched.stage(a, own.head, tile[team_index()]);
    if (const int token = first + team_index(); token >= last_store.after && token < own.tokens) {
      fetched.log(
          a, own,
          own.head_in(last_store.slot) + a.layout.log_offset(1 - own.update.log, token - last_store.after));
    }
    __syncthreads();
    fetch(first + kTeams);

    const int end = std::min(first + kTeams, own.tokens);
    for (int token = first; token < end && columns.exist(); ++token) {
      columns.advance(tile[token - first]);
      columns.store_after(token + 1);
    }
    __syncthreads();

    const int column = own.first_column + lane_index();
    for (int token = std::max(first, own.replayed) + warp_index(); token < end && column < a.value_dim;
         token += warp_count()) {
      store_float(a.output.format, a.output.row(own.row_of(token)), own.head * a.value_dim + column,
                  tile[token - first].outputs[lane_index()]);
    }
  }
}

}  // namespace

cudaError_t launch_delta_rule(const DeltaRuleArguments& arguments, int sequences, cudaStream_t stream) {
  const auto kernel = arguments.gate_lower_bound < 0 ? delta_rule<kMaxKdaKeyDim / kFragmentKeys, true>
                      : arguments.key_dim <= 4 * kFragmentKeys ? delta_rule<4, false>
                      : arguments.key_dim <= 8 * kFragmentKeys
                          ? delta_rule<8, false>
                          : delta_rule<kMaxDeltaKeyDim / kFragmentKeys, false>;
  return launch(kernel, dim3(sequences * arguments.value_heads * Assignment::head_blocks(arguments)),
                kDeltaThreads, arguments, stream);
}

}  // namespace moesaic::cuda
