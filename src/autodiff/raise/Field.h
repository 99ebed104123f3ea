// Evaluates a cone exactly, modulo a prime. Two rational functions of small degree that agree at a random point there
// are the same, but for a chance of about their degree in 2^61.
#pragma once

#include "autodiff/raise/Cone.h"

namespace unweave::autodiff::raising {

/// A fraction, so that nothing need be inverted.
class Residue {
 public:
  Residue(uint64_t whole = 0) : top_(whole % kPrime) {}
  /// An infinity or a NaN is not defined.
  static Residue of(double number);

  /// False after a division by zero.
  bool isDefined() const { return bottom_ != 0; }

  friend Residue operator+(Residue a, Residue b) {
    if (a.bottom_ == b.bottom_) return {(a.top_ + b.top_) % kPrime, a.bottom_};
    return {(times(a.top_, b.bottom_) + times(b.top_, a.bottom_)) % kPrime, times(a.bottom_, b.bottom_)};
  }
  friend Residue operator-(Residue a) { return {(kPrime - a.top_) % kPrime, a.bottom_}; }
  friend Residue operator-(Residue a, Residue b) { return a + -b; }
  friend Residue operator*(Residue a, Residue b) { return {times(a.top_, b.top_), times(a.bottom_, b.bottom_)}; }
  friend Residue operator/(Residue a, Residue b) { return a * Residue(b.bottom_, b.isDefined() ? b.top_ : 0); }
  friend bool operator==(Residue a, Residue b) {
    return a.isDefined() && b.isDefined() && times(a.top_, b.bottom_) == times(b.top_, a.bottom_);
  }

 private:
  /// Modulo 2^61 - 1, the float 2^61 would be 1.
  static constexpr uint64_t kPrime = (uint64_t{1} << 61) - 31;

  Residue(uint64_t top, uint64_t bottom) : top_(top), bottom_(bottom) {}
  static uint64_t times(uint64_t a, uint64_t b);

  uint64_t top_, bottom_ = 1;
};

struct Number {
  Residue residue;
  /// Of a constant, a sum of whole counts, or a comparison of such. Only these may be compared.
  std::optional<double> real;
};

/// A random value for a leaf's node. Threads that are known to have the same value get the same.
uint64_t randomFor(const Trace& trace, InstanceId leaf, unsigned thread);

/// Gives the result of each thread that has one, or nothing if a step is no rational function. `leafAt` takes an
/// instance and a thread.
std::optional<std::vector<Residue>> evaluateCone(const Trace& trace, const Cone& cone,
                                                 const std::function<Number(InstanceId, unsigned)>& leafAt);

/// The value of a literal's or a known integer's instance.
Number constantOf(const Instance& instance, unsigned thread);

}  // namespace unweave::autodiff::raising
