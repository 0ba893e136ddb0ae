#include "flags/tables/unused_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <limits>
#include <span>

#include "checkpoint/foreign_formats.h"
#include "core/error.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

// `flags` holds entries such as "-n,--name=VALUE", between spaces. An entry without a value is a toggle, and
// "..." after the value makes a list. A value in capitals names a type: N is an integer, X a number, LEVEL is
// 0 to 3 or JSON. Any other lists the values that are taken, between "|".
struct UnusedFlag {
  const char* reason;
  const char* flags;
};

constexpr UnusedFlag kRefused[] = {
    {"no weights, KV blocks or events go to other servers",
     "--kv-transfer-config=JSON --ec-transfer-config=JSON --kv-events-config=JSON --ec-events-config=JSON "
     "--model-share-config=JSON"},
    {"adapters are not loaded, and the base model must not answer in their name",
     "--enable-lora --lora-modules=MODULE... --default-mm-loras=JSON --enable-prompt-adapter "
     "--prompt-adapters=ADAPTER... --qlora-adapter-name-or-path=PATH"},
    {"a replica is not spread over pipeline stages, context shards or machines",
     "-pp,--pipeline-parallel-size=1 -pcp,--prefill-context-parallel-size=1 -n,--nnodes=1 -r,--node-rank=0"},
    {"the routes and ports that a trainer or a supervisor would call do not exist",
     "--enable-sleep-mode --weight-transfer-config=JSON --enable-elastic-ep --enable-fault-tolerance "
     "-dpm,--data-parallel-multi-port-external-lb --checkpoint-prepare-on-startup --enable-scale-out "
     "--headless-client-handshake-address=ADDRESS"},
    {"only text generation is served",
     "--runner=auto|generate --task=auto|generate --convert=auto|none --pooler-config=JSON "
     "--override-pooler-config=JSON -dc,--diffusion-config=JSON --mm-encoder-only"},
    {"the requests and reply fields that it promises do not exist",
     "--enable-return-routed-experts --enable-prompt-embeds --enable-per-request-metrics --tokens-only "
     "--skip-tokenizer-init --tool-server=SERVER --fingerprint-value=TEXT --aux-output-config=JSON "
     "--return-sampling-mask --enable-trace-replay --enable-prompt-token-ids "
     "--per-request-spec-decode-metrics=none --mm-tensor-refs-config=JSON"},
    {"Python code is never run",
     "--middleware=CLASS --logits-processors=CLASS... --logits-processor-pattern=REGEX "
     "--tool-parser-plugin=FILE --reasoning-parser-plugin=FILE --io-processor-plugin=NAME "
     "--worker-cls=auto --worker-extension-cls=CLASS --scheduler-cls=CLASS --model-class-overrides=JSON "
     "--ec-manager-config=JSON"},
    {"it would change replies, and is not implemented",
     "--logprobs-mode=raw_logprobs --chat-template-content-format=auto|string --disable-sliding-window "
     "--quantization-config=JSON --reasoning-config=JSON --guided-decoding-disable-any-whitespace "
     "--guided-decoding-disable-additional-properties --masked-token-ids=N... --watermark-config=JSON"},
    {"the model is described by its own config.json", "--hf-config-path=PATH --config-format=auto|hf"},
    {"the API is served over HTTP, on a TCP port", "--grpc --uds=PATH --grpc-port=N"},
    {"certificates are read once, at start-up", "--enable-ssl-refresh"},
    {"traces and replies are not recorded",
     "--otlp-traces-endpoint=URL --collect-detailed-traces=MODULE... --enable-log-outputs"},
};

// For these refused flags, an empty JSON object asks for nothing. For the others it turns the feature on.
constexpr std::array<std::string_view, 3> kIdleWhenEmpty{"--aux-output-config", "--ec-manager-config",
                                                         "--model-class-overrides"};

constexpr UnusedFlag kWithoutEffect[] = {
    {"activations are float32, and an 8-bit KV cache always computes a scale for each token and head",
     "--override-attention-dtype=TYPE --calculate-kv-scales"},
    {"moesaic has its own sampler", "--use-fp64-gumbel"},
    {"the model is compiled into one program at start-up, for every batch size",
     "-cc,--compilation-config=LEVEL -O,--optimization-level=LEVEL --cudagraph-capture-sizes=N... "
     "--cuda-graph-sizes=N... --max-cudagraph-capture-size=N --max-seq-len-to-capture=N "
     "--performance-mode=MODE"},
    {"moesaic has its own models and kernels",
     "--model-impl=auto|vllm|transformers --code-revision=NAME --attention-backend=NAME "
     "--kernel-config=JSON --moe-backend=NAME --linear-backend=NAME "
     "--ir-op-priority=JSON --disable-cascade-attn --enable-flashinfer-autotune "
     "--enable-bf16x3-router-gemm --enable-cumem-allocator --allow-deprecated-quantization "
     "--enable-flash-late-interaction --monokernel --sparse-indexer-topk-backend=NAME"},
    {"weights are read from the checkpoint's safetensors files, on all threads",
     "--load-format=auto|hf|safetensors|fastsafetensors|instanttensor|runai_streamer "
     "--safetensors-load-strategy=NAME --safetensors-prefetch-num-threads=N "
     "--safetensors-prefetch-block-size=SIZE --model-loader-extra-config=JSON --ignore-patterns=PATTERN... "
     "--use-tqdm-on-load --pt-load-map-location=DEVICE --max-parallel-loading-workers=N "
     "--shuffle-safetensors-files --release-weight-page-cache"},
    {"prompts are made by the checkpoint's tokenizer and chat template",
     "--tokenizer-pool-size=N --renderer-num-workers=N "
     "--cohere-is-reasoning-model --cohere-format=NAME"},
    {"--reasoning-parser alone decides that", "--enable-reasoning"},
    {"XGrammar is the only back end", "--guided-decoding-backend=NAME --guided-decoding-disable-fallback"},
    {"the KV cache has its own blocks, sized by --kv-cache-memory-bytes, and is never swapped out",
     "--block-size=N --num-gpu-blocks-override=N --swap-space=X --preemption-mode=MODE "
     "--kv-offloading-size=X --kv-offloading-backend=NAME --prefix-caching-hash-algo=NAME "
     "--prefix-match-unit=N --disable-hybrid-kv-cache-manager --kv-sharing-fast-prefill "
     "--use-v2-block-manager --watermark=X --enable-extensible-kv-cache "
     "--prefix-cache-retention-interval=N --swa-bounded-replay --max-num-inflight-kv-loads=N "
     "--max-async-kv-loads-per-step=N"},
    {"it tunes vLLM's scheduler",
     "--disable-async-output-proc --max-num-scheduled-tokens=N "
     "--max-num-partial-prefills=N --max-long-partial-prefills=N --scheduler-reserve-full-isl "
     "--prefill-schedule-interval=N --stream-interval=N --num-scheduler-steps=N "
     "--multi-step-stream-outputs --scheduler-delay-factor=X --num-lookahead-slots=N "
     "--async-scheduling-depth=N --max-num-active-seqs=N --long-prefill-token-threshold-adaptive "
     "--cache-aware-admission-window=N --cache-aware-admission-threshold=X --enable-prefill-hold "
     "--prefill-hold-ttft-weight=X --prefill-hold-max-wait=X --pp-microbatch-min-tokens=N"},
    {"only --cpu-moe moves weights off a GPU",
     "--cpu-offload-gb=X --cpu-offload-params=NAME... --offload-backend=NAME --offload-group-size=N "
     "--offload-num-in-group=N --offload-prefetch-step=N --offload-params=NAME..."},
    {"one process on each node runs the model, without Ray or a launcher",
     "--distributed-executor-backend=mp|uni|None -dpb,--data-parallel-backend=mp --master-addr=ADDRESS "
     "--master-port=N --distributed-timeout-seconds=N --cpu-distributed-timeout-seconds=N "
     "--disable-frontend-multiprocessing --ray-workers-use-nsight --fault-tolerance-config=JSON "
     "--data-parallel-supervisor-port=N --dp-supervisor-probe-interval-s=X "
     "--dp-supervisor-probe-timeout-s=X --dp-supervisor-probe-failure-threshold=N "
     "--data-parallel-coordinator-startup-timeout-seconds=N --enable-shm-tensor-arena "
     "--elastic-ep-max-dp-size=N"},
    {"it places data among ranks, or tunes their exchanges",
     "-dcp,--decode-context-parallel-size=N --dcp-comm-backend=NAME --dcp-kv-cache-interleave-size=N "
     "--cp-kv-cache-interleave-size=N --enable-eplb --eplb-config=JSON --num-redundant-experts=N "
     "--eplb-window-size=N --eplb-step-interval=N --eplb-log-balancedness --expert-placement-strategy=NAME "
     "--enable-ep-weight-filter --all2all-backend=NAME --enable-dbo --ubatch-size=N "
     "--dbo-decode-token-threshold=N --dbo-prefill-token-threshold=N --disable-nccl-for-dp-synchronization "
     "--disable-custom-all-reduce --dbo-schedule=NAME --dcp-q-replicate --dp-sync-interval=N "
     "--all2all-timeout-seconds=N --enable-hc-sp --enable-batch-sharded-sampling"},
    {"the affinity mask and CUDA_VISIBLE_DEVICES choose the processors",
     "--numa-bind --numa-bind-nodes=N... --numa-bind-cpus=CPUS... --device-ids=IDS"},
    {"only a checkpoint's text model is loaded",
     "--language-model-only --limit-mm-per-prompt=JSON --allowed-local-media-path=PATH "
     "--allowed-media-domains=DOMAIN... --enable-mm-embeds --media-io-kwargs=JSON "
     "--mm-processor-kwargs=JSON --mm-processor-cache-gb=X --mm-processor-cache-type=NAME "
     "--disable-mm-preprocessor-cache --mm-hasher-algorithm=NAME --mm-shm-cache-max-object-size-mb=N "
     "--mm-encoder-tp-mode=MODE --mm-encoder-attn-backend=NAME --mm-encoder-attn-dtype=TYPE "
     "--mm-encoder-fp8-scale-path=PATH --mm-encoder-fp8-scale-save-path=PATH "
     "--mm-encoder-fp8-scale-save-margin=X --mm-tensor-ipc=NAME --mm-ipc-gpu-memory-gb=X "
     "--interleave-mm-strings --skip-mm-profiling --disable-chunked-mm-input --video-pruning-rate=X "
     "--video-pruning-method=NAME --encoder-cache-size=N --trust-request-mm-kwargs "
     "--mm-processor-device=DEVICE --mm-device-do-normalize --mm-shm-cache-buffer-name=NAME "
     "--mm-encoder-fp8-scale-save-every-wrap"},
    {"recurrent states are always float32, with one kernel and snapshots that --state-cache-memory-bytes "
     "sizes",
     "--mamba-backend=NAME --mamba-ssu-algorithm=NAME --mamba-cache-dtype=TYPE "
     "--mamba-ssm-cache-dtype=TYPE --mamba-block-size=N --mamba-cache-mode=MODE "
     "--mamba-cache-philox-rounds=N --enable-mamba-cache-stochastic-rounding --use-replayssm "
     "--replayssm-buffer-len=N --gdn-prefill-backend=NAME --kda-prefill-backend=NAME "
     "--kda-decode-backend=NAME --mamba-prefill-backend=NAME --enable-mamba-shared-prefix-checkpoint"},
    {"an n-gram table stays in its files, and is read as needed", "--engram-config=JSON"},
    {"it tunes adapters, which are not loaded",
     "--max-loras=N --max-cpu-loras=N --max-lora-rank=N --lora-dtype=TYPE --lora-extra-vocab-size=N "
     "--lora-target-modules=NAME... --fully-sharded-loras --specialize-active-lora "
     "--enable-tower-connector-lora --enable-mixed-moe-lora-format --enable-moe-shared-loras "
     "--max-expert-lora-rank=N --max-lora-cls-labels=N --lora-split-k-reduction=NAME "
     "--enable-lora-embedding-modules"},
    {"it tunes sleep mode, which does not exist",
     "--sleep-mode-backend=NAME --sleep-mode-offload-cudagraph --sleep-preserve-parameter-names=PATTERN... "
     "--enable-nccl-comm-suspend"},
    {"replies have no system_fingerprint", "--fingerprint-mode=full|hash|none"},
    {"there is no profiler, and the metrics and the log have one form",
     "--profiler-config=JSON --enable-layerwise-nvtx-tracing --jit-monitor-mode=MODE --jit-monitor-verbose "
     "--show-hidden-metrics-for-version=VERSION --kv-cache-metrics --kv-cache-metrics-sample=X "
     "--cudagraph-metrics --enable-mfu-metrics --enable-server-load-tracking "
     "--enable-logging-iteration-details --aggregate-engine-logging --log-config-file=FILE "
     "--enable-log-deltas --log-error-stack --disable-access-log-for-endpoints=PATHS "
     "--fail-on-environ-validation --logging-config=JSON --custom-histogram-buckets=JSON "
     "--watchdog-config=JSON"},
    {"it tunes vLLM's HTTP stack",
     "--enable-offline-docs --h11-max-incomplete-event-size=N "
     "--h11-max-header-count=N --endpoint-plugin-stop-timeout=N"},
};

bool lists_choices(const Flag& flag) {
  return flag.takes_value() && std::isupper(static_cast<unsigned char>(flag.value_name.front())) == 0;
}

// Returns the entry's flag, whose `apply` is not yet set.
Flag read_entry(std::string_view entry, const char* reason) {
  const bool is_list = entry.ends_with("...");
  if (is_list) entry.remove_suffix(3);
  const std::vector<std::string> parts = split(entry, '=');
  Flag flag{.names = parts[0], .value_name = parts.size() > 1 ? parts[1] : "", .help = reason};
  if (is_list) flag.form = Flag::Form::List;
  if (!flag.takes_value()) flag.form = Flag::Form::Toggle;
  if (flag.value_name == "JSON" || flag.value_name == "LEVEL") flag.form = Flag::Form::JsonText;
  return flag;
}

void check_choice(const Flag& flag, const std::string& text) {
  const std::vector<std::string> choices = split(flag.value_name, '|');
  if (std::ranges::count(choices, text) == 0) {
    if (const auto reason = explain_foreign_method(text)) fail("{}", *reason);
    fail("'{}' is not supported, only {}: {}", text, fmt::join(choices, " or "), flag.help);
  }
}

void refuse(const Flag& flag, const std::string& text) {
  if (lists_choices(flag)) return check_choice(flag, text);
  const bool asks_for_nothing = (flag.takes_value() ? !parse_optional(text) : text == "false") ||
                                (text == "{}" && std::ranges::count(kIdleWhenEmpty, flag.names) > 0);
  if (!asks_for_nothing) fail("not supported: {}", flag.help);
}

void check_value(const Flag& flag, const std::string& text) {
  const std::string& type = flag.value_name;
  if (lists_choices(flag)) return check_choice(flag, text);
  if (!parse_optional(text)) return;
  if (type == "N" && !read_size(text)) fail("'{}' is not an integer", text);
  if (type == "X") parse_number(text, 0, std::numeric_limits<float>::max());
  if (type == "LEVEL" && text.size() == 1) {
    parse_integer(text, 0, 3);
  } else if (flag.form == Flag::Form::JsonText) {
    parse_json_object(without_size_letters(text));
  }
}

std::vector<Flag> flags_of(std::span<const UnusedFlag> rows, void (*judge)(const Flag&, const std::string&)) {
  std::vector<Flag> flags;
  for (const UnusedFlag& row : rows) {
    for (const std::string& entry : split(row.flags, ' ')) {
      const Flag described = read_entry(entry, row.reason);
      flags.push_back(described);
      flags.back().apply = [described, judge](const std::string& text) { judge(described, text); };
    }
  }
  return flags;
}

}  // namespace

FlagGroup refused_flags() {
  return {.title = "Refused, unless turned off or given a value shown here",
          .flags = flags_of(kRefused, refuse),
          .finish = refuse_unsupported_variables,
          .verdict = FlagGroup::Verdict::Refused};
}

FlagGroup flags_without_effect() {
  return {.title = "Reported as having no effect; where values are shown, others are refused",
          .flags = flags_of(kWithoutEffect, check_value),
          .verdict = FlagGroup::Verdict::NoEffect};
}

}  // namespace moesaic
