// Preloaded into the peer's benchmark, to make its batches like moesaic's and to time each. It has no effect
// where llama_decode is linked statically.
//
// llama-batched-bench feeds token 0 to every sequence. All of them would then pick the same experts, and a
// step would read a fraction of the weights that real traffic reads, so this puts random tokens in each
// batch. With EVERY_OUTPUT it also asks for every token's logits, so that none skips any of the last layer.

#include <dlfcn.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <random>
#include <span>
#include <vector>

// This mirrors llama_batch, which is passed by value. It opens alike in every version, and is never longer.
struct Batch {
  std::int32_t token_count;
  std::int32_t* tokens;
  std::array<void*, 4> placement;
  std::int8_t* wants_logits;
  std::array<std::uint64_t, 2> rest;
};

extern "C" std::int32_t llama_decode(void* context, Batch batch) {
  static const auto peer_decode = reinterpret_cast<decltype(&llama_decode)>(dlsym(RTLD_NEXT, "llama_decode"));
  static std::mt19937 random;
  std::uniform_int_distribution<std::int32_t> any_token(0, VOCABULARY - 1);
  for (std::int32_t& token : std::span(batch.tokens, batch.token_count)) token = any_token(random);
  std::vector<std::int8_t> all(batch.token_count, 1);
  if (EVERY_OUTPUT) batch.wants_logits = all.data();

  // On a CPU, the call returns only when the logits are ready.
  const auto start = std::chrono::steady_clock::now();
  const std::int32_t status = peer_decode(context, batch);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::fprintf(stderr, PREFIX " %d tokens in %.6f s\n", batch.token_count, taken.count());
  return status;
}
