// story MODEL: continues a prompt, scores the result, and streams a chat reply.

#include <moesaic/llm.h>

#include <iostream>
#include <numeric>

int main(int count, char** arguments) try {
  if (count != 2) throw moesaic::LlmError("usage: story MODEL");
  const moesaic::Llm llm(arguments[1], {"--max-model-len", "512"});
  moesaic::Sampling greedy;
  greedy.temperature = 0;
  greedy.max_tokens = 40;

  const std::string story = "Once upon a time" + llm.generate("Once upon a time", greedy).text;
  const std::vector<float> logprobs = llm.score(story).logprobs;
  std::cout << story << "\nlog-likelihood " << std::accumulate(logprobs.begin(), logprobs.end(), 0.0) << '\n';

  llm.chat({{"user", "Tell me a story about Lily."}}, greedy, [](const moesaic::Completion& piece) {
    std::cout << piece.text << std::flush;
    return true;
  });
  std::cout << '\n';
} catch (const moesaic::LlmError& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
