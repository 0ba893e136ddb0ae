"""Offline batches on moesaic, in the shape of vLLM's `LLM`."""

from importlib.metadata import version

from moesaic._native import LlmError
from moesaic.llm import LLM
from moesaic.outputs import CompletionOutput, Logprob, RequestOutput, ToolCall
from moesaic.sampling_params import SamplingParams, StructuredOutputsParams

__version__ = version("moesaic")
__all__ = [
    "LLM",
    "CompletionOutput",
    "LlmError",
    "Logprob",
    "RequestOutput",
    "SamplingParams",
    "StructuredOutputsParams",
    "ToolCall",
]
