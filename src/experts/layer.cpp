#include "experts/layer.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "integers.h"

namespace solgemm::internal::experts {
namespace {

// So that kernels can count in 32 bits.
constexpr int64_t kMostSlots = int64_t{1} << 28;
constexpr int64_t kLongestSide = int64_t{1} << 19;
constexpr int64_t kLongestTokenStride = int64_t{1} << 30;
constexpr int64_t kMostResults = int64_t{1} << 40;

constexpr int64_t kAlignedElements = kAlignedBytes / kElementBytes;

void check_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  refuse(name, value, "not from " + std::to_string(least) + " to " + std::to_string(most));
}

void check_side(const char* name, int64_t size) {
  check_range(name, size, kAlignedElements, kLongestSide);
  if (size % kAlignedElements != 0) refuse(name, size, "not a multiple of 8");
}

Epilogue epilogue_of(int32_t activation) {
  switch (activation) {
    case SOLGEMM_SILU:
      return {.gate = SOLGEMM_SWIGLU};
    case SOLGEMM_GELU:
      return {.gate = SOLGEMM_GEGLU};
    case SOLGEMM_GELU_TANH:
      return {.gate = SOLGEMM_GEGLU_TANH};
    case SOLGEMM_RELU2:
      return {.squared_relu = true};
    default:
      refuse("activation", activation, "not a solgemm_activation");
  }
}

void check_options(const solgemm_experts_args& args) {
  check_backend(args.backend);
  check_dtype(args.dtype);
  if (args.id_type != SOLGEMM_IDS_I32 && args.id_type != SOLGEMM_IDS_I64) {
    refuse("id_type", args.id_type, "not a solgemm_id_type");
  }
  if (args.weight_type != SOLGEMM_WEIGHTS_F32 && args.weight_type != SOLGEMM_WEIGHTS_AS_INPUT) {
    refuse("weight_type", args.weight_type, "not a solgemm_weight_type");
  }
  if (args.sm_limit < 0) refuse("sm_limit", args.sm_limit, "which is negative");
  if (args.reserved != 0) refuse("reserved", args.reserved, "not 0");
}

Operand aligned(const Operand& operand, int32_t backend) {
  if (backend == SOLGEMM_CPU || operand.empty() || rows_aligned(operand.data, operand.stride))
    return operand;
  refuse(std::string(operand.name) + " must start, and " + operand.stride_name +
         " must step, on multiples of 16 bytes");
}

struct StackNames {
  const char* stack;
  const char* stride;
  const char* expert_stride;
};

// Returns the memory that it takes.
Operand set_stack(const solgemm_experts_args& args, Product product, Layer& layer) {
  const solgemm_expert_matrices& given = product == kGateUp ? args.gate_up : args.down;
  const StackNames names =
      product == kGateUp ? StackNames{"gate_up", "gate_up's stride", "gate_up's expert_stride"}
                         : StackNames{"down", "down's stride", "down's expert_stride"};
  const Shape shape = layer.shape.of(product);
  if (given.packed != nullptr) {
    const std::string name = names.stack;
    if (given.data != nullptr) refuse(name + "'s data and packed are both set");
    if (args.dtype != SOLGEMM_BF16) refuse(name + " is packed bf16, but dtype is SOLGEMM_F16");
    layer.shape.formats[product] = WeightFormat::kPacked;
    layer.stacks[product] = checked_stack(names.stack, *given.packed, args.experts,
                                          weight_rows(shape), shape.k, args.backend);
    return checked_buffer(names.stack, *given.packed);
  }
  const Operand first = aligned(
      checked({names.stack, names.stride, given.data, weight_rows(shape), shape.k, given.stride}),
      args.backend);
  const int64_t expert_stride = args.experts == 1 ? 0 : given.expert_stride;
  layer.stacks[product] = DenseStack{{first.data, first.stride}, expert_stride};
  return aligned(checked_experts(first, args.experts, names.expert_stride, expert_stride),
                 args.backend);
}

bool is_tall(const Layer& layer, Product product) {
  constexpr int64_t kMostRows = INT32_MAX - (2 * kLongestSide);
  constexpr int64_t kLongestRow = int64_t{1} << 20;  // TMA's strides have 40 bits
  const int64_t row_bytes = layer.row_bytes(product);
  const int64_t expert_bytes = layer.expert_bytes(product);
  return row_bytes <= kLongestRow && expert_bytes % (packed::kUnitRows * row_bytes) == 0 &&
         expert_bytes / row_bytes * layer.shape.experts <= kMostRows;
}

// From the first value to the last.
Operand checked_slots(const char* name, const solgemm_slots& slots, const Sizes& sizes,
                      int64_t value_bytes) {
  constexpr int64_t kLongestStride = int64_t{1} << 34;
  if (sizes.slots() == 0) return {name, "", nullptr, 0, 0, 0};
  const int64_t token_stride = sizes.tokens == 1 ? 0 : slots.token_stride;
  const int64_t slot_stride = sizes.top_k == 1 ? 0 : slots.slot_stride;
  check_range((std::string(name) + "' token_stride").c_str(), token_stride, 0, kLongestStride);
  check_range((std::string(name) + "' slot_stride").c_str(), slot_stride, 0, kLongestStride);
  const int64_t row = ((sizes.top_k - 1) * slot_stride) + 1;
  if (token_stride >= row) {
    return checked(
        {name, "its token_stride", slots.data, sizes.tokens, row, token_stride, value_bytes});
  }
  const int64_t extent = ((sizes.tokens - 1) * token_stride) + row;
  return checked({name, "its extent", slots.data, 1, extent, extent, value_bytes});
}

Operand set_scratch(const solgemm_experts_args& args, Layer& layer) {
  const ScratchLayout layout = ScratchLayout::of(layer.shape);
  if (std::cmp_less(args.scratch_bytes, layout.bytes)) {
    refuse("scratch_bytes is " + std::to_string(args.scratch_bytes) + ", and this call needs " +
           std::to_string(layout.bytes));
  }
  const Operand memory =
      checked({"scratch", "scratch_bytes", args.scratch, 1, layout.bytes, layout.bytes, 1});
  if (memory.empty()) return memory;
  if (memory.address() % kAlignedBytes != 0) refuse("scratch is not aligned to 16 bytes");
  const auto set = [&]<typename Part>(Part*& part, int64_t offset) {
    part = reinterpret_cast<Part*>(static_cast<uint8_t*>(args.scratch) + offset);
  };
  set(layer.scratch.token_tiles, layout.token_tiles);
  set(layer.scratch.places, layout.places);
  set(layer.scratch.tokens, layout.tokens);
  set(layer.scratch.activated, layout.activated);
  set(layer.scratch.results, layout.results);
  return memory;
}

Operand set_preactivations(const solgemm_experts_args& args, Epilogue& epilogue) {
  if (args.preactivations != nullptr && !epilogue.gated()) {
    refuse("preactivations is set, but the activation has no gate");
  }
  const int64_t rows = args.preactivations == nullptr ? 0 : args.tokens * args.top_k;
  const int64_t columns = 2 * args.intermediate;
  const Operand memory =
      checked({"preactivations", "its rows", args.preactivations, rows, columns, columns});
  if (!memory.empty()) {
    epilogue.gate_preactivations = static_cast<uint16_t*>(args.preactivations);
    epilogue.up_preactivations = epilogue.gate_preactivations + args.intermediate;
    epilogue.preactivation_stride = columns;
  }
  return aligned(memory, args.backend);
}

}  // namespace

ScratchLayout ScratchLayout::of(const Sizes& sizes) {
  constexpr int64_t kPartAlignment = 256;  // so that rows share no line where the caller's allows
  int64_t end = 0;
  const auto next = [&end](int64_t bytes) {
    const int64_t start = round_up(end, kPartAlignment);
    end = start + bytes;
    return start;
  };
  const int64_t slots = sizes.slots();
  return {
      .token_tiles = next(sizes.token_tiles(TokenTile::kFewestTokens) * int64_t{sizeof(TokenTile)}),
      .places = next(slots * int64_t{sizeof(int)}),
      .tokens = next(slots * int64_t{sizeof(int)}),
      .activated = next(slots * sizes.intermediate * kElementBytes),
      .results = next(slots * sizes.hidden * kElementBytes),
      .bytes = end};
}

Problem Layer::problem(Product product, int expert) const {
  Problem problem{
      .shape = shape.of(product),
      .tokens = product == kGateUp ? x : InputMatrix{scratch.activated, shape.intermediate},
      .weights = {},
      .output = product == kGateUp ? scratch.activated : scratch.results,
      .output_stride = shape.of(product).n,
      .stream = stream};
  const int64_t up_row = problem.shape.epilogue.gated() ? problem.shape.n : 0;
  if (const auto* dense = std::get_if<DenseStack>(&stacks[product])) {
    const int64_t stride = dense->first.stride;
    const auto* first =
        static_cast<const uint16_t*>(dense->first.data) + (expert * dense->expert_stride);
    problem.weights = DenseMatrices{{first, stride}, {first + (up_row * stride), stride}};
  } else {
    const packed::Matrix first = std::get<packed::Stack>(stacks[product]).matrix(expert);
    packed::Matrix up = first;
    up.first_row = up_row;
    problem.weights = PackedMatrices{first, up};
  }
  return problem;
}

int64_t Layer::expert_bytes(Product product) const {
  const auto* dense = std::get_if<DenseStack>(&stacks[product]);
  return dense != nullptr ? dense->expert_stride * kElementBytes
                          : std::get<packed::Stack>(stacks[product]).layout.expert_bytes();
}

int64_t Layer::row_bytes(Product product) const {
  const auto* dense = std::get_if<DenseStack>(&stacks[product]);
  return dense != nullptr ? dense->first.stride * kElementBytes : packed::kRowBytes;
}

Sizes checked_sizes(const solgemm_experts_args& args) {
  check_range("experts", args.experts, 1, kMostExperts);
  check_side("hidden", args.hidden);
  check_side("intermediate", args.intermediate);
  check_range("top_k", args.top_k, 0, kMostExperts);
  const int64_t most_slots = std::min(kMostSlots, kMostResults / (args.hidden + args.intermediate));
  check_range("tokens", args.tokens, 0, most_slots / std::max<int64_t>(args.top_k, 1));
  return {static_cast<int>(args.tokens), static_cast<int>(args.top_k),
          static_cast<int>(args.experts), static_cast<int>(args.hidden),
          static_cast<int>(args.intermediate)};
}

Layer checked_layer(const solgemm_experts_args& args) {
  check_options(args);
  Layer layer;
  layer.shape = {checked_sizes(args), static_cast<solgemm_dtype>(args.dtype),
                 epilogue_of(args.activation)};
  const Operand x =
      aligned(checked({"x", "ldx", args.x, args.tokens, args.hidden, args.ldx}), args.backend);
  check_range("ldx", x.stride, 0, kLongestTokenStride);
  const Operand y =
      aligned(checked({"y", "ldy", args.y, args.tokens, args.hidden, args.ldy}), args.backend);
  const Operand gate_up = set_stack(args, kGateUp, layer);
  const Operand down = set_stack(args, kDown, layer);
  const bool wide_ids = args.id_type == SOLGEMM_IDS_I64;
  const bool wide_weights = args.weight_type == SOLGEMM_WEIGHTS_F32;
  const Operand ids = checked_slots("ids", args.ids, layer.shape, wide_ids ? 8 : 4);
  const Operand weights = checked_slots("weights", args.weights, layer.shape, wide_weights ? 4 : 2);
  const Operand scratch = set_scratch(args, layer);
  const Operand preactivations = set_preactivations(args, layer.shape.activation);
  for (const Operand* output : {&y, &scratch, &preactivations}) {
    for (const Operand* other : {&x, &gate_up, &down, &ids, &weights, &scratch, &preactivations}) {
      if (other != output && overlap(*output, *other)) {
        refuse(std::string(output->name) + " overlaps " + other->name);
      }
    }
  }
  layer.shape.is_tall = is_tall(layer, kGateUp) && is_tall(layer, kDown);
  layer.x = {x.data, x.stride};
  layer.y = static_cast<uint16_t*>(args.y);
  layer.y_stride = y.stride;
  layer.ids = {args.ids.data, args.ids.token_stride, args.ids.slot_stride, wide_ids};
  layer.weights = {args.weights.data, args.weights.token_stride, args.weights.slot_stride,
                   wide_weights};
  layer.stream = args.stream;
  return layer;
}

}  // namespace solgemm::internal::experts
