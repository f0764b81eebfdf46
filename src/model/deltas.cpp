// A delta is sharded as its matrix is. Where the outputs are split, a rank has all of `a` and its own rows of `b`.
// Where the inputs are split, it has its own columns of `a` and all of `b`, and the all-reduce sums the deltas too.
#include "model/deltas.h"

#include <fmt/format.h>

#include <algorithm>

namespace fresco {
namespace {

/// A module, and those of its outputs that this rank holds.
struct Part {
  std::string module;
  Slice outputs;
};

/// One delta's factors for each part of a matrix. They are null where the adapter leaves a module alone.
using PartDeltas = std::vector<const LowRankDelta*>;

PartDeltas find_parts(const AdapterTensors::Deltas& deltas, const std::vector<Part>& parts) {
  PartDeltas found;
  for (const Part& part : parts) {
    const auto entry = deltas.find(part.module);
    found.push_back(entry != deltas.end() ? entry->second.get() : nullptr);
  }
  return found;
}

/// All parts are padded to this.
int common_rank(const PartDeltas& deltas) {
  int rank = 0;
  for (const LowRankDelta* delta : deltas) {
    if (delta != nullptr) rank = std::max(rank, delta->a.rows());
  }
  return round_up(rank, kLoraRankGranule);
}

/// A part of a bf16 matrix, with zeros wherever it reaches past the matrix's edges. A null matrix is all zeros.
Matrix window_of(const Matrix* matrix, const Slice& rows, const Slice& columns) {
  return {rows.count, columns.count, kBf16, [=](int row, EncodedRow& out) {
            std::ranges::fill(out.codes, 0);
            if (matrix == nullptr || rows.first + row >= matrix->rows()) return;
            EncodedRow whole;
            matrix->read(rows.first + row, whole);
            const std::span from = std::span(whole.codes).subspan(columns.first * sizeof(Bf16));
            std::copy_n(from.begin(), std::min(from.size(), out.codes.size()), out.codes.begin());
          }};
}

class DeltaLoader {
 public:
  DeltaLoader(Backend* backend, const Config& config, std::span<const AdapterTensors> adapters, const Shard& shard)
      : backend_(backend), config_(config), adapters_(adapters), shard_(shard), hidden_{0, config.hidden} {}

  Deltas load() {
    Deltas deltas{.self_conditioning = mlp("self_conditioning.", {0, config_.mlp_width})};
    for (int index = 0; index < config_.layers(); ++index) deltas.layers.push_back(layer(index));
    deltas.bytes = bytes_;
    deltas.max_rank = max_rank_;
    return deltas;
  }

 private:
  LayerDeltas layer(int index) {
    const std::string at = fmt::format("layers.{}.", index);
    const AttentionConfig& attention = config_.attention(index);
    const auto channels_of = [&](const Slice& heads) {
      return Slice{heads.first * attention.head_size, heads.count * attention.head_size};
    };
    const Slice queries = channels_of(shard_.of(config_.heads));
    const Slice keys = channels_of(shard_.kv_heads(attention));
    std::vector<Part> qkv{{at + "self_attn.q_proj", queries}, {at + "self_attn.k_proj", keys}};
    if (!config_.layer_is_global[index]) qkv.push_back({at + "self_attn.v_proj", keys});
    return {.qkv_proj = matrix(qkv, hidden_),
            .o_proj = matrix({{at + "self_attn.o_proj", hidden_}}, queries),
            .mlp = mlp(at + "mlp.", shard_.mlp_channels(config_.mlp_width))};
  }

  MlpDeltas mlp(const std::string& at, const Slice& channels) {
    if (channels.count == 0) return {};
    return {.gate_up = matrix({{at + "gate_proj", channels}, {at + "up_proj", channels}}, hidden_),
            .down = matrix({{at + "down_proj", hidden_}}, channels)};
  }

  MatrixDeltas matrix(const std::vector<Part>& parts, const Slice& inputs) {
    MatrixDeltas deltas;
    std::vector<LoraFactors> table(2 * adapters_.size());
    for (int adapter = 0; adapter < std::ssize(adapters_); ++adapter) {
      const PartDeltas of_encoder = find_parts(adapters_[adapter].encoder, parts);
      const PartDeltas of_decoder = find_parts(adapters_[adapter].decoder, parts);
      const LoraFactors encoder = upload(parts, inputs, of_encoder, deltas);
      table[delta_index(adapter, /*of_decoder=*/false)] = encoder;
      table[delta_index(adapter, /*of_decoder=*/true)] =
          of_decoder == of_encoder ? encoder : upload(parts, inputs, of_decoder, deltas);
    }
    Lora& lora = deltas.lora;
    if (lora.max_rank == 0) return {};

    lora.parts = static_cast<int>(parts.size());
    int outputs = 0;
    for (int part = 0; part < lora.parts; ++part) {
      outputs += parts[part].outputs.count;
      lora.part_ends[part] = outputs;
    }
    max_rank_ = std::max(max_rank_, lora.max_rank);
    bytes_ += table.size() * sizeof(LoraFactors);
    if (backend_ == nullptr) return deltas;
    const Buffer<const LoraFactors> factors = backend_->copy_in(table);
    lora.factors = factors.get();
    deltas.memory.push_back(factors);
    return deltas;
  }

  LoraFactors upload(const std::vector<Part>& parts, const Slice& inputs, const PartDeltas& found,
                     MatrixDeltas& owner) {
    const int rank = common_rank(found);
    if (rank == 0) return {};
    owner.lora.max_rank = std::max(owner.lora.max_rank, rank);
    std::vector<Matrix> a;
    std::vector<Matrix> b;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const LowRankDelta* delta = found[part];
      a.push_back(window_of(delta != nullptr ? &delta->a : nullptr, {0, rank}, inputs));
      b.push_back(window_of(delta != nullptr ? &delta->b : nullptr, parts[part].outputs, {0, rank}));
    }
    return {upload(Matrix::stack(a), owner), upload(Matrix::stack(b), owner), rank};
  }

  const Bf16* upload(const Matrix& matrix, MatrixDeltas& owner) {
    bytes_ += matrix.bytes();
    if (backend_ == nullptr) return nullptr;
    const Weight weight = backend_->upload(matrix, {});
    owner.memory.push_back(weight.memory);
    return weight.view.row(0);
  }

  Backend* backend_;
  const Config& config_;
  std::span<const AdapterTensors> adapters_;
  Shard shard_;
  Slice hidden_;
  std::size_t bytes_ = 0;
  int max_rank_ = 0;
};

}  // namespace

Deltas load_deltas(Backend* backend, const Config& config, std::span<const AdapterTensors> adapters,
                   const Shard& shard) {
  return DeltaLoader(backend, config, adapters, shard).load();
}

}  // namespace fresco
