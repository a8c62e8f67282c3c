// The built-in lists of layers.
#pragma once

#include <array>
#include <cstdint>

namespace solgemm::cli {

struct Layer {
  int64_t weight_rows = 0;
  int64_t k = 0;
  bool with_bias = false;
};

inline constexpr bool kBias = true;

// For --suite models and llama8b.
inline constexpr auto kModelRows = std::to_array<int64_t>({1, 16, 64, 128, 256, 1024, 4096});

inline constexpr auto kModelLayers = std::to_array<Layer>({
    {6144, 4096},    // Llama 3.1 8B: QKV
    {4096, 4096},    // attention output
    {4096, 14336},   // down
    {128256, 4096},  // head
    {14336, 4096},   // gate/up over 2 GPUs
    {7168, 4096},    // over 4
    {3584, 4096},    // over 8
    {57344, 8192},   // Llama 3.1 70B: gate/up
    {37888, 3584},   // Qwen2.5 7B: gate/up
    {128, 2048},     // from here on, SOL-ExecBench's other GEMMs
    {256, 7168},
    {2048, 4096},
    {5120, 2048},
});

// QKV, attention output, gate/up and down.
inline constexpr auto kLlama8bLayers =
    std::to_array<Layer>({{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}});

// For --suite narrow: layers with too few rows to give every SM a full tile, while decoding.
inline constexpr auto kNarrowRows = std::to_array<int64_t>({1, 8, 32});

inline constexpr auto kNarrowLayers = std::to_array<Layer>({
    {768, 4096},    // Llama 3.1 8B: QKV over 8 GPUs
    {1024, 4096},   // its keys
    {1536, 4096},   // its QKV over 4
    {3072, 4096},   // over 2
    {1280, 8192},   // Llama 3.1 70B: QKV over 8
    {2048, 2048},   // Llama 3.2 1B: attention output
    {2048, 8192},   // its down
    {3072, 3072},   // Llama 3.2 3B: attention output
    {896, 4864},    // Qwen2.5 0.5B: down
    {1536, 8960},   // Qwen2.5 1.5B: down
    {2048, 6144},   // Qwen3 1.7B: down
    {2560, 4096},   // Qwen3 4B: attention output
    {2048, 4096},   // Qwen3 30B-A3B: attention output
    {1536, 7168},   // DeepSeek-V3: q_a
    {768, 16384},   // no model: very long rows
    {1024, 28672},  // likewise
});

// For --suite layers.
inline constexpr auto kVariedRows = std::to_array<int64_t>({1, 8, 32, 128, 512, 2048, 8192});

// "/8" is one GPU's share of eight.
inline constexpr auto kVariedLayers = std::to_array<Layer>({
    {28672, 4096},        // Llama 8B gate_up
    {2048, 5472},         // DeepSeek-V2-Lite down/2
    {2048, 1368},         // DeepSeek-V2-Lite down/8
    {576, 7168},          // DeepSeek-V3 kv_a
    {32768, 512},         // DeepSeek-V3 kv_b
    {4096, 512},          // DeepSeek-V3 kv_b/8
    {7168, 16384},        // DeepSeek-V3 o
    {1536, 7168},         // DeepSeek-V3 q_a
    {24576, 1536},        // DeepSeek-V3 q_b
    {7168, 256},          // DeepSeek-V3 shared_down/8
    {512, 7168},          // DeepSeek-V3 shared_up/8
    {5376, 2688},         // Gemma 3 27B down/8
    {2880, 1440},         // gpt-oss expert_down/2
    {2880, 360},          // gpt-oss expert_down/8
    {5760, 2880, kBias},  // gpt-oss expert_up
    {2880, 4096, kBias},  // gpt-oss o
    {5120, 2880, kBias},  // gpt-oss qkv
    {32, 2880, kBias},    // gpt-oss router
    {262208, 2560},       // Gemma 3 lm_head
    {201088, 2880},       // gpt-oss lm_head
    {18992, 4096},        // Qwen lm_head/8
    {151936, 896},        // Qwen 0.5B lm_head
    {151936, 4096},       // Qwen3 8B lm_head
    {4096, 1376},         // Llama 2 7B down/8
    {2304, 16384},        // Llama 405B qkv/8
    {128, 8192},          // Llama 70B k/8
    {16, 4096},           // LoRA A, rank 16
    {4096, 16},           // LoRA B, rank 16
    {4096, 4104},         // no model: rows 16 but not 32 bytes apart
    {28672, 4104},        // no model: rows 16 but not 32 bytes apart
    {896, 4864},          // Qwen2.5 0.5B down
    {9728, 896},          // Qwen2.5 0.5B gate_up
    {128, 896, kBias},    // Qwen2.5 0.5B k
    {1152, 896, kBias},   // Qwen2.5 0.5B qkv
    {8192, 3696},         // Qwen2.5 72B down/8
    {3584, 18944},        // Qwen2.5 7B down
    {3584, 4736},         // Qwen2.5 7B down/4
    {9472, 3584},         // Qwen2.5 7B gate_up/4
    {512, 3584, kBias},   // Qwen2.5 7B k
    {4608, 3584, kBias},  // Qwen2.5 7B qkv
    {5120, 3200},         // Qwen3 32B down/8
});

}  // namespace solgemm::cli
