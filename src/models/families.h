#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "program/parallel_layout.h"

// Each family is one function, in a file of this folder that it shares with its close relatives, and a line
// in registry.cpp.
namespace moesaic::models {

using RecordModel = Model(const Config& config, const WeightScope& weights, const Rank& rank);

RecordModel deepseek_v3;
RecordModel deepseek_v32;
RecordModel deepseek_v4;
RecordModel glm4_moe;
RecordModel glm4_moe_lite;
RecordModel glm5_next;
RecordModel glm_moe_dsa;
RecordModel gpt_oss;
RecordModel granite_moe;
RecordModel kimi_k25;
RecordModel llama;
RecordModel minimax_m2;
RecordModel minimax_m3;
RecordModel mixtral;
RecordModel pangu_ultra_moe;
RecordModel qwen2;
RecordModel qwen2_moe;
RecordModel qwen3;
RecordModel qwen3_5;
RecordModel qwen3_5_moe;
RecordModel qwen3_moe;
RecordModel qwen3_next;
RecordModel qwen3_vl;
RecordModel qwen3_vl_moe;
RecordModel qwen4_exp;
RecordModel qwen4_moe;

}  // namespace moesaic::models
