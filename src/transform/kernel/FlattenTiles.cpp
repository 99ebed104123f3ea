// Channels that share a cell get a plane each, and a flat index that was divided into a row and a column is joined:
//
//   tile[t][1]            =>   tile[1][t]
//   tile[e / w][e % w]    =>   tile[e]
//
// Only where every access is known to stay inside its array, so that an overrun is still reported as it was written.
#include "transform/kernel/FlattenTiles.h"

#include <algorithm>
#include <numeric>

#include "analysis/block/Tiles.h"
#include "rewrite/build/EmitIndex.h"

namespace unweave::transform {

using namespace ir;
using analysis::IndexExpr, analysis::Tile, analysis::TileAccess, analysis::Tiles;

namespace {

constexpr int64_t kMostChannels = 16;

bool staysInside(const Tile& tile) {
  return tile.cells() && std::ranges::all_of(tile.accesses, [&](const TileAccess& access) {
           return access.isPlaced() && !access.touches.empty() && access.range().first >= 0 &&
                  access.range().second < *tile.cells();
         });
}

/// Whether it stores one constant to every cell, with nothing else going on, and so suits any layout.
bool fillsAll(const TileAccess& access, const Tile& tile, const Tiles& tiles) {
  if (!access.op->is(Opcode::Store) || !access.op->operand(1)->isConstant()) return false;
  analysis::Stretches::Set isConcurrent = tiles.stretches.concurrentWith(access.stretch);
  auto isRival = [&](const TileAccess& other) { return &other != &access && isConcurrent[other.stretch]; };
  return std::ssize(access.touches) == *tile.cells() &&
         std::ranges::all_of(access.touches, &analysis::Touch::isCertain) &&
         analysis::repeatedCells({&access}).isEmpty() && std::ranges::none_of(tile.accesses, isRival);
}

/// One, unless each access keeps to a channel, and in most of them neighbouring threads are a whole cell apart.
int64_t channelsOf(const analysis::TileAccesses& accesses, int64_t cells) {
  int64_t channels = 0, balance = 0;
  for (const TileAccess* access : accesses) channels = std::gcd(channels, access->step());
  if (channels < 2 || channels > kMostChannels || cells % channels != 0) return 1;
  for (const TileAccess* access : accesses)
    balance += std::ssize(access->touches) * (access->isConsecutive(channels) ? 1 : -1);
  return balance > 0 ? channels : 1;
}

void flatten(const Tile& tile, Tiles& tiles) {
  analysis::TileAccesses accesses;
  for (const TileAccess& access : tile.accesses)
    if (!fillsAll(access, tile, tiles)) accesses.push_back(&access);
  int64_t channels = channelsOf(accesses, *tile.cells());
  for (const TileAccess* access : accesses) {
    IndexExpr written = tiles.indices.of(access->op->operand(0));
    if (channels == 1 && written == tiles.indices.of(tile.array) + access->index * tile.cellBytes) continue;
    int64_t channel = access->touches.front().cell % channels;
    IndexExpr index = *dividedBy(access->index - channel, channels) + channel * (*tile.cells() / channels);
    Builder at(*access->op);
    access->op->setOperand(
        0, at.ptrAdd(tile.array, rewrite::emitIndex(at, index, tiles.indices, Type::I32), tile.cellBytes));
    access->op->attributes.align = std::min(access->op->attributes.align, tile.cellBytes);
  }
  // Analyses tell the fields of an element apart by their offsets, which no longer hold.
  if (channels != 1) tile.array->op()->attributes.stride = tile.cellBytes;
}

}  // namespace

void flattenTiles(Function& kernel) {
  if (collect(kernel.body(), Opcode::Shared).empty()) return;
  Tiles tiles(kernel);
  for (const Tile& tile : tiles.enumerate())
    if (staysInside(tile)) flatten(tile, tiles);
}

}  // namespace unweave::transform
