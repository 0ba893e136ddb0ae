#include "engine/step/model_runner.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "engine/replica_client.h"
#include "engine/step/engine_core.h"
#include "support/paths.h"
#include "support/submission.h"

namespace moesaic {
namespace {

// These count the calls of one rank that would cost a device anything.
struct Calls {
  int waits = 0;
  int tokens_fed_back = 0;
  std::size_t patched_bytes = 0;
};

class CountingExecutable final : public Executable, private Event::Source {
 public:
  CountingExecutable(std::unique_ptr<Executable> inner, ModelIo io, Calls& calls)
      : inner_(std::move(inner)), io_(std::move(io)), calls_(calls) {}

  BufferView view(BufferId buffer) override {
    EXPECT_TRUE(buffer != io_.attention.block_table && buffer != io_.window_attention.block_table);
    if (buffer == io_.sampled) wait();
    return inner_->view(buffer);
  }
  void patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) override {
    calls_.patched_bytes += values.size_bytes();
    inner_->patch(input, row, first_column, values);
  }
  void feed_back(BufferId input, int row, BufferId result, int result_row) override {
    ++calls_.tokens_fed_back;
    inner_->feed_back(input, row, result, result_row);
  }
  Event launch(GraphId graph, const RowCounts& counts) override {
    inner_->launch(graph, counts);
    return Event(*this);
  }
  DeviceAccess* device() override { return nullptr; }

 private:
  bool done() const override { return true; }
  void wait() const override { ++calls_.waits; }

  const std::unique_ptr<Executable> inner_;
  const ModelIo io_;
  Calls& calls_;
};

// This wraps the back end of a shard, which must compute on the host.
class CountingBackend final : public Backend {
 public:
  CountingBackend(Shard& shard, Calls& calls)
      : inner_(std::move(shard.backend)), io_(shard.model.io), calls_(calls) {}

  std::string name() const override { return inner_->name(); }
  ThreadPool* thread_pool() override { return inner_->thread_pool(); }
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    CompiledProgram compiled = inner_->compile(std::move(program), capacity, options);
    compiled.load = [this, load = std::move(compiled.load)] {
      return std::make_unique<CountingExecutable>(load(), io_, calls_);
    };
    return compiled;
  }

 private:
  const std::unique_ptr<Backend> inner_;
  const ModelIo io_;
  Calls& calls_;
};

StartupPlan plan_for(const char* checkpoint, const EngineOptions& options,
                     const ParallelLayout& layout = {}) {
  const std::filesystem::path folder = test::tiny_checkpoint(checkpoint);
  return {folder, Config::of_model(folder, {}), options, {layout, 0}};
}

void count_calls(Shard& shard, Calls& calls) {
  shard.backend = std::make_unique<PartitionedBackend>(std::make_unique<CountingBackend>(shard, calls));
}

// These are the replicas of one node. No flag turns async scheduling on for the CPU, so this sets it in the
// plan.
class Replicas {
 public:
  Replicas(StartupPlan plan, bool async_scheduling)
      : communicator_(make_communicator(plan, nullptr)), clients_(communicator_->layout().replicas()) {
    for (Shard& shard : plan.shards) shard.async_scheduling = async_scheduling;
    count_calls(plan.shards.front(), calls);
    if (clients_.size() > 1) dp_sync_.emplace(*communicator_, [this](std::uint64_t round) { wake(round); });
    std::vector<std::future<std::unique_ptr<ModelRunner>>> loading;
    for (int number = 0; number < std::ssize(clients_); ++number) {
      loading.push_back(std::async(std::launch::async, [&, number] {
        return std::make_unique<ModelRunner>(plan, number, communicator_, dp_sync_ ? &*dp_sync_ : nullptr);
      }));
    }
    for (auto& loaded : loading) runners_.push_back(loaded.get());
    for (int number = 0; number < std::ssize(clients_); ++number) {
      ModelRunner& runner = *runners_[number];
      clients_[number].replica = &cores_.emplace_back(number, runner.sizes().limits, runner, nullptr,
                                                      clients_[number].sink(), [](const std::string&) {});
    }
  }

  ~Replicas() {
    for (EngineCore& core : cores_) core.request_stop();
    communicator_->abort("the test is over");
    for (EngineCore& core : cores_) core.join();
  }

  // The requests of a replica all arrive before its first step with any of them, since a listener submits
  // them.
  std::vector<Reply> answer(const std::vector<Request>& requests) {
    std::vector<Submission> open(requests.size());
    for (std::size_t number = 0; number < clients_.size(); ++number) {
      submit(clients_[number], {.prompt = {5}, .max_tokens = 1}, [&] {
        if (number == 0) calls = {};
        for (std::size_t index = number; index < requests.size(); index += clients_.size())
          open[index] = submit(clients_[number], requests[index]);
      }).wait();
    }
    std::vector<Reply> replies;
    for (Submission& submission : open) replies.push_back(submission.wait());
    return replies;
  }

  SchedulerStats stats() const { return clients_.front().stats(); }

  Calls calls;  // of the first rank

 private:
  void wake(std::uint64_t round) {
    dp_sync_->note_round(round);
    for (EngineCore& core : cores_) core.wake_up();
  }

  const std::shared_ptr<comm::Communicator> communicator_;
  std::optional<comm::DpSync> dp_sync_;
  std::deque<ReplicaClient> clients_;
  std::vector<std::unique_ptr<ModelRunner>> runners_;
  std::deque<EngineCore> cores_;
};

std::vector<Request> random_requests(int count, int max_prompt, int max_tokens) {
  std::mt19937 random(count);
  std::vector<Request> requests(count);
  for (Request& request : requests) {
    request = {.prompt = std::vector<TokenId>(1 + random() % max_prompt),
               .sampling = {.temperature = 2},
               .seed = random(),
               .max_tokens = max_tokens,
               .logprobs = 0};
    for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % 200);
  }
  return requests;
}

constexpr const char* kCheckpoint = "qwen3-moe-w8a8-dynamic";

class AsyncScheduling : public testing::TestWithParam<const char*> {};

TEST_P(AsyncScheduling, ChangesNoBitInAnyLayout) {
  const EngineOptions options{
      .max_model_len = 96, .max_num_seqs = 3, .max_num_batched_tokens = 24, .threads = 1};
  std::vector<Request> requests = random_requests(9, 50, 24);
  requests[1].penalties = {1.5, 1, 1};
  requests[2].prompt_logprobs = 0;
  requests[8].prompt = requests[0].prompt;
  for (const int index : {0, 3, 4, 5}) {
    for (TokenId token = index; token < 1000; token += 6) requests[index].stop_tokens.push_back(token);
  }
  const std::vector<Reply> expected = Replicas(plan_for(GetParam(), options), false).answer(requests);
  EXPECT_GT(std::ranges::count(expected, FinishReason::Stop, &Reply::finish), 1);
  EXPECT_GT(std::ranges::count(expected, FinishReason::Length, &Reply::finish), 4);

  for (const ParallelLayout& layout : {ParallelLayout(), ParallelLayout({{0, 2}, {0, 1}}, true)}) {
    Replicas replicas(plan_for(GetParam(), options, layout), true);
    EXPECT_EQ(replicas.answer(requests), expected) << layout.ranks() << " ranks";
    EXPECT_GT(replicas.calls.tokens_fed_back, 40);
  }
}

INSTANTIATE_TEST_SUITE_P(Models, AsyncScheduling,
                         testing::Values(kCheckpoint, "gpt_oss", "qwen3_5_moe", "deepseek_v4"));

TEST(ModelRunner, AStepOf256SequencesWaitsOnceIfTheLmHeadCoversThem) {
  const EngineOptions options{.max_model_len = 16, .max_num_seqs = 256, .threads = 1};
  const std::vector<Request> requests = random_requests(256, 2, 4);
  const std::vector<Reply> expected = Replicas(plan_for(kCheckpoint, options), false).answer(requests);
  for (const int chunks : {1, 4}) {
    StartupPlan plan = plan_for(kCheckpoint, options);
    plan.shards.front().capacity[RowDomain::LmHeadRows] = 256 / chunks;
    Replicas replicas(std::move(plan), true);
    EXPECT_EQ(replicas.answer(requests), expected);
    EXPECT_EQ(replicas.calls.waits, 4 * chunks);
    EXPECT_EQ(replicas.calls.tokens_fed_back, 3 * 256 / chunks);
  }
}

TEST(ModelRunner, EditsThatExceedTheirRowRunOnIntoTheNext) {
  const EngineOptions options{.max_model_len = 32, .max_num_seqs = 16, .threads = 1};
  std::vector<Request> requests = random_requests(16, 4, 6);
  for (int index = 0; index < 16; ++index) {
    const int edits = std::array{3, 16, 17, 0, 0, 128, 1, 40}[index % 8];
    for (TokenId token = 0; token < edits; ++token)
      requests[index].logit_bias.emplace_back(token + index, 30);
  }
  StartupPlan narrow = plan_for(kCheckpoint, options);
  Shard& shard = narrow.shards.front();
  shard.capacity[RowDomain::LmHeadRows] = 8;
  shard.model.program[shard.model.io.sampling.edits].width = 16 * sizeof(LogitEdit);
  EXPECT_EQ(Replicas(std::move(narrow), true).answer(requests),
            Replicas(plan_for(kCheckpoint, options), false).answer(requests));
}

TEST(ModelRunner, PatchesOnlyTheBlockTableEntriesThatChange) {
  for (const auto& [checkpoint, tables] : {std::pair(kCheckpoint, 1), std::pair("gpt_oss", 2)}) {
    Calls calls;
    StartupPlan plan = plan_for(checkpoint, {.max_model_len = 96, .max_num_seqs = 3, .threads = 1});
    count_calls(plan.shards.front(), calls);
    ModelRunner runner(std::move(plan));
    Scheduler scheduler(runner.sizes().limits);
    for (int id = 0; id < 3; ++id)
      scheduler.add(id, {.prompt = std::vector<TokenId>(20 + id, id), .max_tokens = id == 0 ? 3 : 16});

    std::vector<int> entries;  // for each step and table
    while (!scheduler.idle()) {
      scheduler.commit(runner.run(scheduler.next_batch()));
      scheduler.finish_step();
      entries.push_back(static_cast<int>(std::exchange(calls.patched_bytes, 0) / sizeof(KvBlockId)) / tables);
    }
    // Block 0 is in its place from the start. Nothing moves when the first sequence ends.
    EXPECT_EQ(entries, (std::vector{5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0})) << checkpoint;
  }
}

TEST(Shard, AGpuHasAsyncSchedulingAndAnLmHeadForAllThatAStepSamples) {
  const Model model = std::move(plan_for(kCheckpoint, {.max_model_len = 16}).shards.front().model);
  const auto shard = [&](const EngineOptions& options, int sequences, int drafts = 0, bool adaptive = true) {
    return Shard(model, options,
                 {.max_sequences = sequences,
                  .max_step_tokens = 2048,
                  .max_drafts = drafts,
                  .adaptive_drafts = adaptive},
                 1, {});
  };
  const EngineOptions gpu{.device = "cuda"};
  const int most = device_of(gpu).lm_head_rows;
  EXPECT_EQ(shard(gpu, 1).capacity[RowDomain::LmHeadRows], 32);
  EXPECT_EQ(shard(gpu, 256).capacity[RowDomain::LmHeadRows], std::min(most, 256));
  EXPECT_EQ(shard(gpu, 64, 3).capacity[RowDomain::LmHeadRows], std::min(most, 256));
  EXPECT_EQ(shard(gpu, 256, 15, false).capacity[RowDomain::LmHeadRows], most);
  EXPECT_EQ(shard(gpu, 256, 15).capacity[RowDomain::LmHeadRows], std::min(most, 256));
  EXPECT_EQ(shard(gpu, 512, 15).capacity[RowDomain::LmHeadRows], std::min(most, 512));

  EXPECT_TRUE(shard(gpu, 8, 15).async_scheduling);
  EXPECT_FALSE(shard(gpu, 8, 2, false).async_scheduling);
  EXPECT_FALSE(shard({.async_scheduling = false, .device = "cuda"}, 8).async_scheduling);
  const Shard on_cpu = shard({.async_scheduling = true}, 8);
  EXPECT_FALSE(on_cpu.async_scheduling);
  EXPECT_EQ(on_cpu.notices.size(), 1U);
}

}  // namespace
}  // namespace moesaic
