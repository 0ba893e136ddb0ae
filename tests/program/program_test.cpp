#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/partitioned_backend.h"
#include "program/passes/passes.h"
#include "program/passes/stages.h"
#include "program/random_draw.h"
#include "program/sampling.h"
#include "program/weights/random_weight.h"

namespace moesaic {
namespace {

constexpr op::AttentionSpec kHeads{.query_heads = 2, .kv_heads = 2, .head_dim = 4};
constexpr int kWidth = 8;
constexpr int kExperts = 3;
constexpr int kTokens = 9;
constexpr std::array kOutputRows{2, 3, 8};
constexpr WeightFormat kInt8{.encoding = Encoding::Int8, .scales = ScaleType::F32};

auto fails_with(const std::string& words) { return testing::ThrowsMessage<Error>(testing::HasSubstr(words)); }

RowCounts step_counts() {
  RowCounts counts;
  counts[RowDomain::Tokens] = kTokens;
  counts[RowDomain::Outputs] = kOutputRows.size();
  counts[RowDomain::Sequences] = counts[RowDomain::KvBlocks] = 1;
  return counts;
}

template <typename Kind>
std::vector<Kind> all(const Program& program) {
  std::vector<Kind> found;
  for (const Op& op : program.graphs.front()) {
    if (const auto* match = std::get_if<Kind>(&op)) found.push_back(*match);
  }
  return found;
}

// A Sketch is a builder with the inputs of one sequence on one KV block, and the pieces of a decoder.
class Sketch : public ProgramBuilder {
 public:
  const GraphId graph = begin_graph();
  const Value x = input("x", RowDomain::Tokens, RowFormat::F32, kWidth);
  const Value positions = input("positions", RowDomain::Tokens, RowFormat::I32);
  const Value output_rows = input("output rows", RowDomain::Outputs, RowFormat::I32);
  const AttentionMetadata metadata{positions, input("sequences", RowDomain::Tokens, RowFormat::I32),
                                   positions, input("block table", RowDomain::Sequences, RowFormat::I32)};

  Weight weight(WeightFormat format = kInt8, int rows = kWidth) {
    const ActivationFormat activations = format == kInt8 ? kInt8PerToken : ActivationFormat{};
    return random_weight({"w", format, rows, kWidth, activations}, ++seed_);
  }
  Value linear(Value y) { return matmul(y, weight()); }
  Value norm(Value y) { return rms_norm(y, std::vector(kWidth, 0.5F), 1e-6F); }
  Routing router(Value y) { return route(matmul(y, weight({}, kExperts)), 2, {.renormalize = true}); }
  Value grouped(Value y, const Routing& routing) {
    return grouped_matmul(y, {weight(), weight(), weight()}, routing);
  }
  Value experts(Value y, const Routing& routing) {
    const Value gate = grouped(y, routing);
    return moe_sum(grouped(swiglu(gate, grouped(y, routing)), routing), routing);
  }
  Value attend(Value queries, Value keys) {
    return attention(queries, cache_write(keys, keys, metadata, kHeads, FloatType::Bf16), metadata, kHeads);
  }
  Value keep_outputs(Value y) { return share(gather_rows(output_rows, y)); }

  Program program() const { return ProgramBuilder(*this).finish(); }

  // Returns the bytes of every shared buffer of floats, after one step on the reference back end.
  std::vector<std::string> results(const Program& program,
                                   std::unique_ptr<Backend> backend = make_reference_backend()) const {
    const auto executable = backend->compile(program, step_counts(), {WeightLayout::Plain}).load();
    for (int row = 0; row < kTokens; ++row) {
      *executable->view(positions).row<int>(row) = row;
      for (int column = 0; column < kWidth; ++column) {
        executable->view(x).row<float>(row)[column] = std::sin(static_cast<float>(row * kWidth + column));
      }
    }
    for (std::size_t i = 0; i < kOutputRows.size(); ++i)
      *executable->view(output_rows).row<int>(i) = kOutputRows[i];
    executable->launch(graph, step_counts());

    std::vector<std::string> rows;
    for (int id = 0; id < std::ssize(program.buffers); ++id) {
      const Buffer& buffer = program.buffers[id];
      const bool floats = buffer.format == RowFormat::Float || float_type_of(buffer.format);
      if (buffer.role != BufferRole::Shared || !floats) continue;
      for (int row = 0; row < buffer.rows.count(step_counts()); ++row) {
        rows.emplace_back(executable->view(BufferId{id}).row<char>(row), buffer.row_bytes());
      }
    }
    return rows;
  }

 private:
  std::uint32_t seed_ = 0;
};

// Records ops that read any earlier values, some of which are shared, and then a gather of the outputs.
Sketch random_sketch(int seed) {
  std::mt19937 random(seed);
  Sketch s;
  std::vector<Value> values{s.x};
  std::vector<Routing> routings{s.router(s.x)};
  const auto recent = [&] { return values[values.size() - 1 - random() % std::min(values.size(), 4UL)]; };
  for (int step = 0; step < 16; ++step) {
    const Value a = recent();
    const Value b = recent();
    switch (random() % 12) {
      case 0: values.push_back(s.add(a, b)); break;
      case 1: values.push_back(s.scale(a, 0.5F)); break;
      case 2: values.push_back(s.norm(a)); break;
      case 3: values.push_back(s.norm(s.swiglu(a, b))); break;
      case 4: values.push_back(s.linear(a)); break;
      case 5: values.push_back(s.rope(a, s.rope_angles(s.positions, {1, 0.1F}, 1))); break;
      case 6: values.push_back(s.attend(a, b)); break;
      case 7: routings.push_back(s.router(a)); break;
      case 8: values.push_back(s.norm(s.experts(a, routings.back()))); break;
      case 9: s.keep_outputs(a); break;
      case 10: {
        const Routing& routing = routings.back();
        values.push_back(s.moe_sum(s.grouped(s.scale(s.grouped(a, routing), 0.5F), routing), routing));
        break;
      }
      default: s.share(a);
    }
  }
  s.keep_outputs(values.back());
  return s;
}

TEST(Builder, RefusalsNameTheOpAndItsOperands) {
  Sketch s;
  const Value narrow = s.input("narrow", RowDomain::Tokens, RowFormat::F32, 3);
  const Routing routing = s.router(s.x);
  EXPECT_THAT([&] { s.add(s.x, narrow); },
              fails_with("add cannot take x f32[tokens, 8], narrow f32[tokens, 3]"));
  EXPECT_THAT([&] { s.swiglu(s.x, s.keep_outputs(s.x)); }, fails_with("swiglu cannot"));
  EXPECT_THAT([&] { s.scale(s.positions, 2); }, fails_with("scale cannot take positions i32"));
  EXPECT_THAT([&] { s.norm(narrow); }, fails_with("rms_norm of width 8"));
  EXPECT_THAT([&] { s.linear(narrow); }, fails_with("matmul by w [8, 8]"));
  EXPECT_THAT([&] { s.gather_rows(s.x, s.x); }, fails_with("gather_rows cannot"));
  EXPECT_THAT([&] { s.gather_rows_into(s.positions, s.x, narrow); }, fails_with("gather_rows_into cannot"));
  EXPECT_THAT([&] { s.embed(s.positions, s.weight()); }, fails_with("tensor w is quantized"));
  EXPECT_THAT([&] { s.route(narrow, 4, {.renormalize = true}); }, fails_with("route to 4 experts"));
  EXPECT_THAT([&] { s.grouped_matmul(s.x, {s.weight()}, routing); }, fails_with("grouped_matmul over 1"));
  const std::vector mixed{s.weight(), s.weight({}), s.weight()};
  EXPECT_THAT([&] { s.grouped_matmul(s.x, mixed, routing); }, fails_with("experts must be alike"));
  EXPECT_THAT([&] { s.moe_sum(s.x, routing); }, fails_with("moe_sum cannot"));
  EXPECT_THAT([&] { s.rope(s.x, narrow); }, fails_with("rope cannot"));
  EXPECT_THAT([&] { s.attend(s.x, narrow); }, fails_with("cache_write of 2 heads of 4"));
  EXPECT_THAT([&] { s.attend(narrow, s.x); }, fails_with("attention of 2 heads"));
  const auto latent = op::AttentionSpec::latent(1, kWidth, 2);
  const Value cache = s.cache_write(s.x, s.x, s.metadata, kHeads, FloatType::Bf16);
  EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, latent); }, fails_with("attention of 1 heads"));
  EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, latent, narrow); }, fails_with("narrow f32"));
  EXPECT_THAT([&] { s.sample(s.x, {s.positions, s.positions, s.positions}); }, fails_with("sample cannot"));
}

TEST(Builder, QuantizesAValueOnceForAllItsMatmuls) {
  Sketch s;
  s.linear(s.x);
  s.grouped(s.x, s.router(s.x));
  EXPECT_EQ(all<op::Quantize>(s.program()).size(), 1U);
}

TEST(Builder, ComputesEqualRotaryAnglesOnceInEachGraph) {
  Sketch s;
  const Value angles = s.rope_angles(s.positions, {1, 0.1F}, 1);
  EXPECT_EQ(s.rope_angles(s.positions, {1, 0.1F}, 1), angles);
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.2F}, 1), angles);
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 2), angles);
  s.begin_graph();
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 1), angles);
}

Program fused(const Sketch& sketch) {
  Program program = sketch.program();
  fuse_gated_matmuls(program);
  return program;
}

TEST(Fusion, AnExpertsGateUpSwigluAndQuantizationBecomeOneOp) {
  Sketch s;
  s.experts(s.x, s.router(s.x));
  const Program program = fused(s);
  const std::vector gated = all<op::GatedMatmul>(program);
  ASSERT_EQ(gated.size(), 1U);
  const std::vector matmuls = all<op::Matmul>(s.program());  // router, gate, up, down
  EXPECT_EQ(gated[0].gate, matmuls[1].weights);
  EXPECT_EQ(gated[0].up, matmuls[2].weights);
  EXPECT_EQ(gated[0].groups, matmuls[1].groups);
  EXPECT_EQ(gated[0].activation, BinaryKind::SwiGlu);
  EXPECT_EQ(gated[0].output, matmuls[3].input);
  EXPECT_EQ(gated[0].output_formats, std::vector{kInt8PerToken});
  EXPECT_EQ(program.graphs[0].size(), s.program().graphs[0].size() - 3);
}

TEST(Fusion, LeavesTheQuantizationOfAResultThatIsAlsoWantedAsFloats) {
  for (const bool by_host : {false, true}) {
    Sketch s;
    const Value product = s.swiglu(s.linear(s.x), s.linear(s.x));
    s.linear(product);
    by_host ? s.share(product) : s.norm(product);
    const std::vector gated = all<op::GatedMatmul>(fused(s));
    ASSERT_EQ(gated.size(), 1U);
    EXPECT_EQ(gated[0].output, product);
    EXPECT_TRUE(gated[0].output_formats.empty());
  }
}

TEST(Fusion, LeavesWhatOneKernelCannotCompute) {
  Sketch s;
  const Value twice = s.linear(s.x);
  s.swiglu(twice, twice);
  s.add(s.linear(s.x), s.linear(s.x));
  s.swiglu(s.share(s.linear(s.x)), s.linear(s.x));
  s.swiglu(s.linear(s.x), s.norm(s.x));
  s.swiglu(s.linear(s.x), s.linear(s.norm(s.x)));
  s.swiglu(s.matmul(s.x, s.weight({})), s.matmul(s.x, s.weight({.encoding = Encoding::Bf16})));
  s.swiglu(s.grouped(s.x, s.router(s.x)), s.grouped(s.x, s.router(s.x)));
  EXPECT_EQ(fused(s).graphs[0].size(), s.program().graphs[0].size());
}

// The host's f32 input passes through a decoder layer, in which every kind of float op takes part.
struct TypedLayer {
  Sketch s;
  Value angles, cache, expert_outputs, hidden, logits;
  Routing routing;

  TypedLayer() {
    const auto linear = [&](Value y) { return s.matmul(y, s.weight({})); };
    Value y = s.add(linear(s.x), s.embed(s.positions, s.weight({}, kTokens)));
    angles = s.rope_angles(s.positions, {1, 0.1F}, 1);
    const Value keys = s.rope(s.norm(y), angles);
    cache = s.cache_write(keys, y, s.metadata, kHeads, FloatType::F16);
    y = s.add(y, s.attention(s.scale(keys, 0.5F), cache, s.metadata, kHeads));
    routing = s.route(s.matmul(s.x, s.weight({}, kExperts), FloatType::F32), 2, {});
    const Value inner = s.swiglu(s.grouped(y, routing), s.grouped(y, routing));
    expert_outputs = s.grouped_matmul(inner, {s.weight(), s.weight(), s.weight()}, routing, FloatType::F16);
    hidden = s.keep_outputs(s.norm(s.add(y, s.moe_sum(expert_outputs, routing))));
    logits = s.share(s.scale(s.matmul(hidden, s.weight({}), FloatType::F32), 2));
  }

  Program typed(FloatType type) const {
    Program program = s.program();
    assign_types(program, type);
    return program;
  }

  std::vector<float> logits_in(FloatType type) const {
    const std::vector<std::string> rows = s.results(typed(type));
    std::vector<float> values(kOutputRows.size() * kWidth);
    for (std::size_t row = 0; row < kOutputRows.size(); ++row)
      std::memcpy(&values[row * kWidth], rows[rows.size() - kOutputRows.size() + row].data(),
                  kWidth * sizeof(float));
    return values;
  }
};

TEST(AssignTypes, NarrowsOnlyWhatNeitherTheModelNorTheHostGaveAType) {
  const TypedLayer layer;
  EXPECT_EQ(layer.s[layer.hidden].format, RowFormat::Float);
  const Program program = layer.typed(FloatType::Bf16);
  EXPECT_EQ(std::ranges::count(program.buffers, RowFormat::Float, &Buffer::format), 0);
  EXPECT_EQ(program[layer.hidden].format, RowFormat::Bf16);
  for (const Value value : {layer.s.x, layer.angles, layer.routing.weights, layer.logits})
    EXPECT_EQ(program[value].format, RowFormat::F32) << program[value].name;
  for (const Value value : {layer.cache, layer.expert_outputs})
    EXPECT_EQ(program[value].format, RowFormat::F16) << program[value].name;
}

// A rounding errs by up to 2^-8 in bf16 and 2^-11 in f16, and may move an int8 code by one. A dozen lie on
// the way to the logits, so the bound is a few times that of the coarser kind.
TEST(AssignTypes, TheReferenceBackEndComputesIn16Bits) {
  const TypedLayer layer;
  const std::vector<float> exact = layer.logits_in(FloatType::F32);
  const float largest = std::abs(std::ranges::max(exact, {}, [](float value) { return std::abs(value); }));
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    const std::vector<float> narrow = layer.logits_in(type);
    EXPECT_NE(narrow, exact) << name_of(type);
    EXPECT_THAT(narrow, testing::Pointwise(testing::FloatNear(0x1p-5F * largest), exact)) << name_of(type);
  }
}

TEST(SkipUnreadRows, MovesTheLastLayerOntoTheOutputRows) {
  Sketch s;
  Value y = s.x;
  for (int layer = 0; layer < 2; ++layer) {
    const Value queries = s.linear(y);
    y = s.norm(s.add(y, s.attend(queries, s.linear(y))));
    y = s.add(y, s.experts(y, s.router(y)));
  }
  s.keep_outputs(y);
  Program program = s.program();
  skip_unread_rows(program, s.graph);

  std::string domains;  // of queries, keys, router, gate, up and down, for each layer
  for (const op::Matmul& matmul : all<op::Matmul>(program)) {
    domains += program[matmul.output].rows.domain == RowDomain::Tokens ? 'T' : 'o';
  }
  EXPECT_EQ(domains, "TTTTTToToooo");
  EXPECT_EQ(s.results(program), s.results(s.program()));
}

TEST(SkipUnreadRows, ChangesNoBitOfARandomProgram) {
  for (int seed = 0; seed < 200; ++seed) {
    const Sketch s = random_sketch(seed);
    Program program = s.program();
    skip_unread_rows(program, s.graph);
    ASSERT_TRUE(s.results(program) == s.results(s.program())) << "seed " << seed;
  }
}

Plan make_plan(Program program) {
  assign_types(program, FloatType::F32);
  return plan_in_stages(program, step_counts(), unpadded_stride);
}

// A Use is one op's access to one buffer.
struct Use {
  int op;  // counted through the stages
  int stage;
  const RowChain* chain;
  Access access;
  bool overwritable;  // it is the first operand, or the output, of an op that can work in place
};

std::map<BufferId, std::vector<Use>> uses_in(std::vector<Stage>& stages) {
  std::map<BufferId, std::vector<Use>> uses;
  int count = 0;
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    const auto note = [&](Op& op, const RowChain* chain) {
      const Signature described = signature(op);
      for (const Operand& operand : described.operands) {
        const bool at_an_end = &operand == described.operands.data() || operand.access == Access::Write;
        uses[*operand.buffer].push_back(
            {count, stage, chain, operand.access, described.in_place && at_an_end});
      }
      ++count;
    };
    for (RowChain& chain : stages[stage].chains) {
      for (Op& op : chain.ops) note(op, &chain);
    }
    for (Op& op : stages[stage].ops) note(op, nullptr);
  }
  return uses;
}

// Returns whether `early` is over before `late` starts, on any number of threads.
bool precedes(const Use& early, const Use& late) {
  if (early.stage != late.stage) return early.stage < late.stage;
  const bool one_row = early.chain != nullptr && early.chain == late.chain &&
                       early.access != Access::AnyRow && late.access != Access::AnyRow;
  return one_row && (early.op < late.op || (early.op == late.op && early.overwritable && late.overwritable));
}

// Returns whether `late` may be written over `early`. Within a stage, their rows must coincide.
bool may_reuse(const Plan& plan, const std::map<BufferId, std::vector<Use>>& uses, BufferId early,
               BufferId late) {
  const Use& write = uses.at(late).front();
  const bool aligned = plan.offsets[static_cast<int>(early)] == plan.offsets[static_cast<int>(late)] &&
                       plan.strides[static_cast<int>(early)] == plan.strides[static_cast<int>(late)];
  return plan[early].role == BufferRole::Scratch && plan[late].role == BufferRole::Scratch &&
         std::ranges::all_of(uses.at(early), [&](const Use& use) {
           return precedes(use, write) && (use.stage < write.stage || aligned);
         });
}

TEST(Plan, RandomProgramsHaveNoRaceAndNoOverlapOfLiveBuffers) {
  int reuses = 0;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Program program = random_sketch(seed).program();
    if (seed % 2 == 1) skip_unread_rows(program, GraphId{});
    if (seed % 4 >= 2) fuse_gated_matmuls(program);
    Plan plan = make_plan(program);
    const auto uses = uses_in(plan.graphs[0]);
    const auto start = [&](BufferId id) { return plan.offsets[static_cast<int>(id)]; };
    const auto end = [&](BufferId id) { return start(id) + plan.bytes_of(id); };

    for (const auto& [id, own_uses] : uses) {
      const auto write = std::ranges::find(own_uses, Access::Write, &Use::access);
      for (const Use& use : own_uses) {
        ASSERT_TRUE(write == own_uses.end() || &use == &*write || precedes(*write, use))
            << plan[id].describe();
      }
      ASSERT_LE(end(id), plan.bytes);
      for (auto other = uses.upper_bound(id); other != uses.end(); ++other) {
        if (end(id) <= start(other->first) || end(other->first) <= start(id)) continue;
        ASSERT_TRUE(may_reuse(plan, uses, id, other->first) || may_reuse(plan, uses, other->first, id))
            << plan[id].describe() << " and " << plan[other->first].describe();
        ++reuses;
      }
    }
  }
  EXPECT_GT(reuses, 1000);
}

TEST(Plan, RowWiseOpsShareOneStageAndOneBuffer) {
  Sketch s;
  const Value first = s.norm(s.x);
  const Value last = s.add(s.scale(first, 2), s.x);
  const Plan plan = make_plan(s.program());
  EXPECT_EQ(plan.graphs[0].size(), 1U);
  EXPECT_EQ(plan.offsets[static_cast<int>(first)], plan.offsets[static_cast<int>(last)]);
}

TEST(Plan, RefusesAScratchValueFromAnotherGraph) {
  Sketch s;
  const Value hidden = s.norm(s.x);
  s.begin_graph();
  s.scale(hidden, 2);
  EXPECT_THAT([&] { make_plan(s.program()); }, fails_with("rms_norm f32[tokens, 8] is read"));
  s.share(hidden);
  EXPECT_EQ(make_plan(s.program()).graphs.size(), 2U);
}

TEST(Partition, OffloadingTheExpertsChangesNoBitOfARandomProgram) {
  for (int seed = 0; seed < 100; ++seed) {
    const Sketch s = random_sketch(seed);
    auto split = std::make_unique<PartitionedBackend>(make_reference_backend(), make_reference_backend());
    ASSERT_TRUE(s.results(s.program(), std::move(split)) == s.results(s.program())) << "seed " << seed;
  }
}

// These collectives run an all-gather as the scaling by 0.5 that it has replaced.
class HalvingCollectives final : public Collectives {
 public:
  explicit HalvingCollectives(const Program& program) : program_(program) {}

  void run(const Op& collective, Executable& executable, RowCounts& counts) override {
    const auto& gather = std::get<op::AllGather>(collective);
    const BufferView from = executable.view(gather.input);
    const BufferView to = executable.view(gather.output);
    // Other ranks may read the input at any time during a collective, so the output must not overlap it.
    const int rows = program_[gather.input].rows.count(counts);
    for (int row = 0; row < rows; ++row) std::fill_n(to.row<float>(row), kWidth, NAN);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < kWidth; ++column)
        to.row<float>(row)[column] = from.row<float>(row)[column] / 2;
    }
  }

 private:
  const Program& program_;
};

TEST(Partition, CuttingAtCollectivesOnEitherDeviceChangesNoBitOfARandomProgram) {
  int expert_collectives = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Sketch s = random_sketch(seed);
    Program program = s.program();
    for (Op& op : program[s.graph]) {
      const auto* scale = std::get_if<op::Unary>(&op);
      if (scale == nullptr) continue;
      op = op::AllGather{scale->input, scale->output};
      expert_collectives += program.is_expert_op(op) ? 1 : 0;
    }
    const std::vector<std::string> expected = s.results(s.program());
    for (const bool offload : {false, true}) {
      auto backend = std::make_unique<PartitionedBackend>(make_reference_backend(),
                                                          offload ? make_reference_backend() : nullptr);
      backend->set_collectives(std::make_unique<HalvingCollectives>(program));
      ASSERT_TRUE(s.results(program, std::move(backend)) == expected)
          << "seed " << seed << ", offload " << offload;
    }
  }
  EXPECT_GT(expert_collectives, 50);
}

TEST(Partition, PutsOpsWhereTheyDelayNoCollective) {
  Sketch s;
  const auto gather = [&](Value y) { return s.all_gather(y, op::AllGather::Group::Replica, {0, kWidth}); };
  const Value first = gather(s.norm(s.x));
  const Value independent = s.scale(s.x, 2);
  const Value second = gather(independent);
  const Value deeper = s.linear(independent);
  const Value last = s.add(s.add(first, second), deeper);
  const Partition parts = partition(s.program(), false);

  const std::vector<Segment>& segments = parts.segments.at(0);
  ASSERT_EQ(segments.size(), 3U);
  EXPECT_EQ(std::get<op::AllGather>(segments[0].collective.value()).output, first);
  EXPECT_EQ(std::get<op::AllGather>(segments[1].collective.value()).output, second);
  EXPECT_FALSE(segments[2].collective);
  const std::vector<std::vector<Op>>& graphs = parts.programs.at(0).graphs;
  EXPECT_EQ(std::get<op::Unary>(graphs.at(0).at(1)).output, independent);
  EXPECT_THAT(std::get<op::GraphBreak>(graphs.at(1).at(0)),
              testing::FieldsAre(std::vector{independent}, std::vector{second}));
  EXPECT_EQ(graphs.at(1).size(), 1U);
  EXPECT_EQ(std::get<op::Matmul>(graphs.at(2).at(0)).output, deeper);
  EXPECT_EQ(std::get<op::Binary>(graphs.at(2).back()).output, last);
}

TEST(Partition, AValueThatALaterSegmentReadsIsNotFusedAway) {
  Sketch s;
  const Value gate = s.linear(s.x);
  const Value inner = s.swiglu(gate, s.linear(s.x));
  s.add(gate, s.all_gather(inner, op::AllGather::Group::Replica, {0, kWidth}));
  Program program = partition(s.program(), false).programs.at(0);
  fuse_gated_matmuls(program);
  EXPECT_TRUE(all<op::GatedMatmul>(program).empty());
}

TEST(RandomDraw, NeighbouringDrawsAreUniformAndIndependent) {
  constexpr int kSide = 8;
  constexpr int kPerCell = 1000;
  for (const auto& [seed_step, position_step] : {std::pair(0, 1), std::pair(1, 0), std::pair(1, -1)}) {
    std::map<std::pair<int, int>, int> cells;
    for (int i = 0; i < kSide * kSide * kPerCell; ++i) {
      const int seed = i / 250 * 2;
      const int position = i % 250 * 2 + 1;
      ++cells[{static_cast<int>(kSide * random_draw(seed, position)),
               static_cast<int>(kSide * random_draw(seed + seed_step, position + position_step))}];
    }
    ASSERT_EQ(std::ssize(cells), kSide * kSide);
    double chi_squared = 0;
    for (const auto& [cell, count] : cells) chi_squared += std::pow(count - kPerCell, 2) / kPerCell;
    EXPECT_LT(chi_squared, 113.5);  // exceeded once in 10,000, with 63 degrees of freedom
  }
}

}  // namespace
}  // namespace moesaic
