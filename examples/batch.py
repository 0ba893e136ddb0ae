"""python batch.py MODEL: continues two prompts together, and then answers a question."""

import sys

from moesaic import LLM, SamplingParams

llm = LLM(sys.argv[1], max_model_len=512)
greedy = SamplingParams(temperature=0, max_tokens=40)

for output in llm.generate(["Once upon a time", "The little dog"], greedy):
    print(f"{output.prompt}{output.outputs[0].text}")

(answer,) = llm.chat([{"role": "user", "content": "Tell me a story about Lily."}], greedy)
print(answer.outputs[0].text)
