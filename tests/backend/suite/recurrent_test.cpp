#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/reference/reference_backend.h"
#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

constexpr int kLogTokens = 4;
constexpr int kStateSlots = 24;
constexpr int kMaxUpdates = 3;
constexpr int kJunk = -1;  // a token whose inputs are all NaN

// A layer is a recurrent op with the inputs of one sequence.
struct RecurrentLayer {
  std::optional<op::DeltaRuleSpec> spec;  // unset for a convolution
  std::vector<float> weights;             // the convolution's, or the decay rates
  std::vector<float> dt_biases;
  std::vector<std::vector<float>> tokens;  // for the delta rule: qkv, a and b

  int length() const { return static_cast<int>(tokens.size()); }
  std::vector<int> input_widths() const {
    if (!spec) return {static_cast<int>(tokens.front().size())};
    return {spec->input_width(), spec->value_heads * spec->decay_width(), spec->value_heads};
  }
};

RecurrentLayer conv_layer(int channels, int taps, int length) {
  Problem dice(0, channels);
  RecurrentLayer layer{.weights = dice.uniform(taps * channels)};
  for (int token = 0; token < length; ++token) layer.tokens.push_back(dice.uniform(channels, 3));
  return layer;
}

// The first head hardly forgets, and later ones forget sooner.
RecurrentLayer delta_layer(const op::DeltaRuleSpec& spec, int length) {
  Problem dice(0, spec.input_width());
  const int decays = spec.value_heads * spec.decay_width();
  RecurrentLayer layer{.spec = spec, .dt_biases = dice.uniform(decays)};
  for (int head = 0; head < spec.value_heads; ++head)
    layer.weights.push_back(std::ldexp(0.003F, 2 * (head % 6)));
  for (int token = 0; token < length; ++token)
    layer.tokens.push_back(dice.uniform(spec.input_width() + decays + spec.value_heads, 3));
  return layer;
}

// The bound is mild enough for a state to outlast many tokens.
RecurrentLayer kda_layer(int heads, int key_dim, int value_dim, int length) {
  RecurrentLayer layer = delta_layer({heads, heads, key_dim, value_dim, -0.5F}, length);
  for (float& rate : layer.weights) rate += 1;
  return layer;
}

// The values end after a few tokens, and the state then decays through the subnormal numbers to zero.
RecurrentLayer fading_layer() {
  const op::DeltaRuleSpec spec{1, 2, 16, 40};
  RecurrentLayer layer = delta_layer(spec, 70);
  layer.weights = {1.5F, 2.5F};
  for (int token = 3; token < layer.length(); ++token) {
    std::fill_n(layer.tokens[token].begin() + std::ptrdiff_t{2} * spec.key_dim, 2 * spec.value_dim, 0.0F);
  }
  return layer;
}

// A piece is one sequence's part of a step. The step fills in the update's rows.
struct Piece {
  StateUpdate update;
  std::vector<int> tokens;

  void add_store(int after, StateSlotId slot) { update.stores.at(update.store_count++) = {after, slot}; }
};

// Runs a layer step by step.
class RecurrentRunner {
 public:
  RecurrentRunner(const RecurrentLayer& layer, std::unique_ptr<Backend> backend)
      : layer_(layer), backend_(std::move(backend)) {
    ProgramBuilder ops;
    ops.begin_graph();
    updates_ = ops.state_updates();
    for (const int width : layer.input_widths())
      inputs_.push_back(ops.input("input", RowDomain::Tokens, RowFormat::F32, width));
    result_ = ops.share(layer.spec ? ops.delta_rule(inputs_[0], inputs_[1], inputs_[2], updates_, *layer.spec,
                                                    layer.weights, layer.dt_biases)
                                   : ops.causal_conv(inputs_[0], updates_, layer.weights));
    buffer_ = ops[result_];
    Program program = std::move(ops).finish();
    set_log_tokens(program, kLogTokens);
    counts_[RowDomain::Tokens] = kMaxUpdates * std::max(layer.length(), 2 * kLogTokens);
    counts_[RowDomain::Sequences] = kMaxUpdates;
    counts_[RowDomain::StateSlots] = kStateSlots;
    executable_ = backend_->compile(std::move(program), counts_, {}).load();
  }

  // Fills a slot's state and both its logs with NaN.
  void spoil(StateSlotId slot) {
    for (const int log : {0, 1}) {
      Piece piece{{.log = log}, std::vector(2 * kLogTokens, kJunk)};
      piece.add_store(kLogTokens, slot);
      step({piece});
    }
  }

  // Returns the results of all rows.
  Output step(std::vector<Piece> pieces) {
    const std::vector<int> widths = layer_.input_widths();
    int row = 0;
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      auto& [update, tokens] = pieces[index];
      update.first_row = row;
      update.rows = static_cast<int>(tokens.size());
      *executable_->view(updates_).row<StateUpdate>(index) = update;
      for (const int token : tokens) {
        for (std::size_t input = 0, first = 0; input < inputs_.size(); first += widths[input++]) {
          auto* const to = executable_->view(inputs_[input]).row<float>(row);
          std::fill_n(to, widths[input], NAN);
          if (token != kJunk) std::copy_n(&layer_.tokens[token][first], widths[input], to);
        }
        ++row;
      }
    }
    counts_[RowDomain::Tokens] = row;
    counts_[RowDomain::Sequences] = static_cast<int>(pieces.size());
    executable_->launch(GraphId{}, counts_).wait();
    Output output{buffer_};
    for (int i = 0; i < row; ++i) {
      const std::byte* start = executable_->view(result_).row(i);
      output.rows.emplace_back(start, start + buffer_.row_bytes());
    }
    return output;
  }

  Output whole_sequence() {
    Piece piece{.tokens = std::vector<int>(layer_.length())};
    std::iota(piece.tokens.begin(), piece.tokens.end(), 0);
    piece.add_store(layer_.length(), 0);
    return step({piece});
  }

 private:
  const RecurrentLayer& layer_;
  const std::unique_ptr<Backend> backend_;
  Value updates_{}, result_{};
  std::vector<Value> inputs_;
  Buffer buffer_;
  RowCounts counts_;
  std::unique_ptr<Executable> executable_;
};

Output in_one_step(const RecurrentLayer& layer, const Candidate& candidate, int threads = 1) {
  return RecurrentRunner(layer, candidate.make(threads, LaunchMode::Replay)).whole_sequence();
}

// Plans steps at random, as a scheduler with drafts and a prefix cache might. All its sequences have the
// layer's tokens, but each is at its own position.
class RandomSchedule {
 public:
  RandomSchedule(int length, std::uint32_t seed) : length_(length), dice_(0, seed), free_(kStateSlots) {
    std::iota(free_.begin(), free_.end(), 0);
    for (Sequence& sequence : sequences_) sequence.slot = take_slot();
  }

  std::vector<Piece> next_step() {
    while (std::ssize(snapshots_) > 4) {
      std::ranges::shuffle(snapshots_, dice_.random);
      free_.push_back(snapshots_.back().slot);
      snapshots_.pop_back();
    }
    free_.insert(free_.end(), left_.begin(), left_.end());
    left_.clear();
    readable_snapshots_ = static_cast<int>(snapshots_.size());
    std::ranges::shuffle(sequences_, dice_.random);
    std::vector<Piece> pieces(dice_.between(1, kMaxUpdates));
    for (std::size_t index = 0; index < pieces.size(); ++index) pieces[index] = plan(sequences_[index]);
    return pieces;
  }

 private:
  struct Sequence {
    StateSlotId slot = kNoStateSlot;
    StateSlotId source = kNoStateSlot;
    int stored = 0;    // the tokens in the source's state
    int accepted = 0;  // the tokens in its log that count
    int log = 0;
  };

  bool one_in(int n) { return dice_.between(1, n) == 1; }

  StateSlotId take_slot() {
    std::ranges::shuffle(free_, dice_.random);
    const StateSlotId slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void restart(Sequence& sequence) {
    const StateSlotId slot = sequence.slot;
    const bool hit = readable_snapshots_ > 0 && !one_in(4);
    sequence = hit ? snapshots_[dice_.between(0, readable_snapshots_ - 1)] : Sequence{};
    sequence.slot = slot;
  }

  Piece plan(Sequence& sequence) {
    if (sequence.stored + sequence.accepted == length_ || one_in(8)) restart(sequence);
    if (one_in(6)) left_.push_back(std::exchange(sequence.slot, take_slot()));
    const int position = sequence.stored + sequence.accepted;
    const int rows = dice_.between(1, std::min(length_ - position, one_in(3) ? length_ : kLogTokens + 1));
    const int tentative = one_in(3) ? 0 : dice_.between(0, std::min(rows, kLogTokens));
    const int accepted = dice_.between(0, tentative);
    const int committed = sequence.accepted + rows - tentative;

    Piece piece{{.source = sequence.source, .replayed = sequence.accepted, .log = sequence.log},
                std::vector(rows, kJunk)};
    std::iota(piece.tokens.begin(), piece.tokens.end() - (tentative - accepted), position);
    std::vector<int> stops(one_in(2) ? 0 : dice_.between(1, StateUpdate::kMaxStores - 1));
    for (int& after : stops) {
      // Back ends take tokens in chunks, so some snapshots lie at a round number.
      after = dice_.between(0, one_in(3) ? sequence.accepted : committed);
      if (after > 16 && one_in(2)) after -= after % 16;
    }
    std::ranges::sort(stops);
    for (const int after : stops) {
      if (sequence.stored + after == length_) break;
      const StateSlotId slot = take_slot();
      piece.add_store(after, slot);
      snapshots_.push_back({.slot = slot, .source = slot, .stored = sequence.stored + after});
    }
    piece.add_store(committed, sequence.slot);
    sequence = {sequence.slot, sequence.slot, sequence.stored + committed, accepted, 1 - sequence.log};
    return piece;
  }

  const int length_;
  Problem dice_;
  std::vector<StateSlotId> free_;
  std::vector<StateSlotId> left_;  // this step still reads these, and then they are free
  std::array<Sequence, kMaxUpdates> sequences_;
  std::vector<Sequence> snapshots_;  // each as the sequence that would start from it
  int readable_snapshots_ = 0;       // those of earlier steps
};

void expect_the_bits_of_one_step(const RecurrentLayer& layer, std::unique_ptr<Backend> backend,
                                 const Output& expected, std::uint32_t seed) {
  RecurrentRunner runner(layer, std::move(backend));
  for (StateSlotId slot = 0; slot < kStateSlots; ++slot) runner.spoil(slot);
  RandomSchedule schedule(layer.length(), seed);
  for (int step = 0; step < 30; ++step) {
    const std::vector<Piece> pieces = schedule.next_step();
    const Output output = runner.step(pieces);
    auto row = output.rows.begin();
    for (const Piece& piece : pieces) {
      for (const int token : piece.tokens) {
        ASSERT_TRUE(token == kJunk || *row == expected.rows[token])
            << "seed " << seed << ", step " << step << ", token " << token;
        ++row;
      }
    }
  }
}

std::vector<RecurrentLayer> small_recurrent_layers() {
  return {conv_layer(150, 4, 40),          conv_layer(7, 1, 12),
          conv_layer(19, 7, 30),           delta_layer({2, 4, 10, 21}, 100),
          delta_layer({1, 1, 32, 48}, 70), fading_layer(),
          conv_layer(21, 10, 45),          kda_layer(2, 19, 37, 50)};
}

TEST_P(EveryBackend, RecurrentOpsMatchTheReference) {
  std::vector<RecurrentLayer> layers = small_recurrent_layers();
  layers.insert(layers.end(),
                {conv_layer(8192, 4, 6), conv_layer(1031, 2, 5), delta_layer({2, 4, 128, 128}, 37),
                 delta_layer({1, 3, 64, 32}, 9), delta_layer({3, 3, 1, 1}, 9), delta_layer({2, 18, 33, 7}, 9),
                 delta_layer({1, 2, 200, 136}, 5), conv_layer(70, 25, 40), kda_layer(2, 128, 128, 19),
                 kda_layer(3, 1, 1, 9), kda_layer(1, 16, 8, 9)});
  for (const RecurrentLayer& layer : layers) {
    SCOPED_TRACE(&layer - layers.data());
    const Output output = in_one_step(layer, GetParam());
    EXPECT_TRUE(close(output, RecurrentRunner(layer, make_reference_backend()).whole_sequence(), 1e-5));
    EXPECT_TRUE(same_bits(in_one_step(layer, GetParam(), 7), output));
  }
}

// The gates are beyond the range of an f32 exponential, and one token's query and key are zero.
TEST_P(EveryBackend, TheDeltaRuleTakesExtremeGatesAndEmptyKeys) {
  for (const op::DeltaRuleSpec& spec : {op::DeltaRuleSpec{1, 4, 8, 8}, op::DeltaRuleSpec{6, 6, 8, 8, -5}}) {
    RecurrentLayer layer = delta_layer(spec, 12);
    for (std::vector<float>& token : layer.tokens) {
      for (float& gate : std::span(token).subspan(spec.input_width())) gate *= 50;
    }
    std::fill_n(layer.tokens[5].begin(), 2 * spec.key_heads * spec.key_dim, 0.0F);
    EXPECT_TRUE(close(in_one_step(layer, GetParam()),
                      RecurrentRunner(layer, make_reference_backend()).whole_sequence(), 1e-5));
  }
}

TEST_P(EveryBackend, RecurrentOpsGiveTheSameBitsThroughChunksSnapshotsAndReplay) {
  std::uint32_t seed = 0;
  for (const RecurrentLayer& layer : small_recurrent_layers()) {
    const Output expected = in_one_step(layer, GetParam());
    for (const int threads : {1, 5})
      expect_the_bits_of_one_step(layer, GetParam().make(threads, LaunchMode::Replay), expected, ++seed);
  }
}

TEST_P(EveryBackend, DecodingGivesTheBitsOfPrefillAtTheTrueSizeOfAHead) {
  for (const RecurrentLayer& layer : {delta_layer({1, 2, 128, 128}, 12), kda_layer(2, 128, 128, 12)}) {
    const Output expected = in_one_step(layer, GetParam());
    RecurrentRunner runner(layer, GetParam().make(3, LaunchMode::Replay));
    // Every other token is tentative, and the next step replays it.
    for (int token = 0; token < layer.length(); ++token) {
      const int replayed = token % 2;
      Piece piece{{.source = token == 0 ? kNoStateSlot : 1, .replayed = replayed, .log = token % 2}, {token}};
      piece.add_store(2 * replayed, 1);
      EXPECT_EQ(runner.step({piece}).rows.front(), expected.rows[token]) << token;
    }
  }
}

TEST(Reference, RecurrentOpsGiveTheSameBitsThroughChunksSnapshotsAndReplay) {
  std::uint32_t seed = 0;
  for (const RecurrentLayer& layer : small_recurrent_layers()) {
    const Output expected = RecurrentRunner(layer, make_reference_backend()).whole_sequence();
    expect_the_bits_of_one_step(layer, make_reference_backend(), expected, ++seed);
  }
}

// Returns these ranges of the values, each a start and a count, one after another.
std::vector<float> joined_ranges(const std::vector<float>& values,
                                 const std::vector<std::pair<int, int>>& ranges) {
  std::vector<float> joined;
  for (const auto& [first, count] : ranges)
    std::copy_n(values.begin() + first, count, std::back_inserter(joined));
  return joined;
}

Output last_columns(Output output, int count) {
  for (std::vector<std::byte>& row : output.rows)
    row.erase(row.begin(), row.end() - count * std::ptrdiff_t{4});
  return output;
}

TEST_P(EveryBackend, ARankWithSomeChannelsOrHeadsGetsTheirBits) {
  const RecurrentLayer conv = conv_layer(50, 2, 9);
  RecurrentLayer channels{.weights = joined_ranges(conv.weights, {{29, 21}, {79, 21}})};
  for (const std::vector<float>& token : conv.tokens)
    channels.tokens.push_back(joined_ranges(token, {{29, 21}}));
  EXPECT_TRUE(same_bits(in_one_step(channels, GetParam()), last_columns(in_one_step(conv, GetParam()), 21)));

  constexpr op::DeltaRuleSpec kAll{3, 6, 24, 40};
  const RecurrentLayer delta = delta_layer(kAll, 9);
  for (const int heads : {1, 2}) {
    const int keys = kAll.key_heads * kAll.key_dim;
    const int values = heads * kAll.value_dim;
    const int first_head = kAll.value_heads - heads;
    RecurrentLayer last{.spec = op::DeltaRuleSpec{1, heads, kAll.key_dim, kAll.value_dim}};
    last.weights = joined_ranges(delta.weights, {{first_head, heads}});
    last.dt_biases = joined_ranges(delta.dt_biases, {{first_head, heads}});
    for (const std::vector<float>& token : delta.tokens) {
      last.tokens.push_back(
          joined_ranges(token, {{keys - kAll.key_dim, kAll.key_dim},
                                {2 * keys - kAll.key_dim, kAll.key_dim},
                                {kAll.input_width() - values, values},
                                {kAll.input_width() + first_head, heads},
                                {kAll.input_width() + kAll.value_heads + first_head, heads}}));
    }
    EXPECT_TRUE(
        same_bits(in_one_step(last, GetParam()), last_columns(in_one_step(delta, GetParam()), values)));
  }
}

}  // namespace
}  // namespace moesaic::test
