// What is known of one value in all the threads of a block.
#pragma once

#include <bitset>

#include "ir/IR.h"
#include "ir/Limits.h"

namespace unweave::autodiff::raising {

using Threads = std::bitset<ir::kMostThreadsInBlock>;

/// Some bits of a thread's number. Two threads that agree in those that a value varies with have the same value.
using Varies = unsigned;
constexpr Varies kVariesFreely = ir::kMostThreadsInBlock - 1;

/// A number that looks random, and is the same in every run.
constexpr uint64_t scrambled(uint64_t x) {
  x = (x + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 29) * 0x94d049bb133111eb;
  return x ^ x >> 32;
}

/// An integer or an address is an unknown base plus a known offset for each thread. A boolean is false, true or either
/// in each thread. Of a float, only `varies` says anything.
struct ThreadValues {
  static constexpr ir::Bits kEither = 2;

  static ThreadValues known(std::vector<ir::Bits> bits);
  /// Its base differs from that of any other `number`.
  static ThreadValues unknown(ir::Type type, Varies varies, uint64_t number);

  bool isKnown() const { return base == 0; }
  ir::Bits operator[](unsigned thread) const { return offsets[offsets.size() == 1 ? 0 : thread]; }

  std::vector<ir::Bits> offsets;  ///< One for each thread, or one for all.
  /// Stands for a linear form in unknowns, as its value at a random point. Equal ones agree in their low 32 bits.
  uint64_t base = 0;
  Varies varies = 0, baseVaries = 0;
  unsigned zeroBits = 0;       ///< At the low end of the base.
  bool isExact = true;         ///< Otherwise the sum holds only for the low 32 bits.
  bool isNatural = false;      ///< The base is a sum of products of the grid's coordinates, and so not negative.
  ir::Value* array = nullptr;  ///< The shared array that it points into.
};

Varies variesOf(const std::vector<ir::Bits>& bits);

/// The result of a pure operation. `number` is for a new unknown.
ThreadValues compute(const ir::Op& op, const std::vector<const ThreadValues*>& operands, uint64_t number);

/// The first value in some threads, and the second in others.
ThreadValues interleave(ir::Type type, const std::array<Threads, 2>& threads, const ThreadValues& first,
                        const ThreadValues& second, unsigned count, uint64_t number);

}  // namespace unweave::autodiff::raising
