// The library's transcendental calls, in the steps of float arithmetic that the vendor's source
// takes. So they clip, cancel and truncate as it does, given basic calls that round correctly.
#pragma once

#include "meanings.h"

namespace npu_model::meaning {

// The result outside a call's input range. It is not NaN, which is too often the right answer.
constexpr float kOutOfRange = 12345;
constexpr float kHalfPi = M_PI_2, kLn2 = M_LN2;
// These sum to pi, and have so few digits that a multiple of each is exact.
constexpr float kPiParts[] = {3.140625, 9.670257568359375e-4, 6.2771141529e-7, 1.2164491636e-10};

// The 950's library calls leave subnormals flushed.
inline float Kept(float x) { return current->is950 ? Flushed(x, Type::F32) : x; }
inline float Exp(float x) { return Kept(std::exp(double(x))); }
inline float Ln(float x) { return std::log(double(Kept(x))); }

inline float Polynomial(float x, std::initializer_list<float> highestFirst) {
  float total = 0;
  for (float coefficient : highestFirst) total = total * x + coefficient;
  return total;
}

// A quotient stands in for the sign, and fades to 0 below 2^-100.
inline float SignOf(float x) { return x * 0x1p62f / (std::fabs(x * 0x1p62f) + 0x1p-62f); }

inline float Tanh(float x) {
  float grown = Exp(2 * float(Smaller(Larger(x, -8.8), 8.8)));
  return (grown - 1) / (grown + 1);
}
inline float Cosh(float x) { return Exp(x - kLn2) + 0.25f / Exp(x - kLn2); }
inline float Sinh(float x) {
  return Exp(x - kLn2) - (current->is950 ? 0.25f / Exp(x - kLn2) : Exp(-x - kLn2));
}
inline float Asinh(float x) { return Ln(std::sqrt(x * x + 1) + std::fabs(x)) * SignOf(x); }
inline float Acosh(float x) { return Ln(x + std::sqrt(x * x - 1)); }

inline float Asin(float x) {
  auto series = [](float t) {
    return t * Polynomial(t * t, {143. / 10240, 231. / 13312, 63. / 2816, 35. / 1152, 5. / 112,
                                  3. / 40, 1. / 6, 1});
  };
  float size = std::sqrt(x * x), other = std::sqrt(1 - x * x);
  return (size < float(M_SQRT1_2) ? series(size) : kHalfPi - series(other)) * SignOf(x);
}

// The least of four series, about 0, 1, 2 and 3 times pi / 8.
inline float Atan(float x) {
  constexpr float kEighth = M_PI / 8, kSlope = M_SQRT2 - 1;
  auto turned = [](float t, float by) { return std::fabs((t - by) / (t * by + 1)); };
  auto series = [](float t, float ninth = 1. / 9) {
    return t * Polynomial(t * t, {ninth, -1. / 7, 1. / 5, -1. / 3, 1});
  };
  float clipped = Smaller(Larger(x, -1e4), 1e4), size = std::fabs(clipped);
  float second = turned(size, 1), third = turned(second, kSlope);
  float longer = series(third, Polynomial(third * third, {1. / 13, -1. / 11, 1. / 9}));
  return SignOf(clipped) * std::min({series(size), series(turned(size, kSlope)) + kEighth,
                                     series(second) + 2 * kEighth, longer + kEighth + 2 * kEighth});
}

// Cody-Waite reduction: subtracts `turns` times each part of pi, from `first` to `last`.
inline float Less(float x, float turns, int first, int last) {
  for (int part = first; part <= last; ++part) x -= turns * kPiParts[part];
  return x;
}
inline float Wave(float x, float turns) {
  float odd = Polynomial(x * x, {2.604926501e-6, -1.980894471e-4, 8.33304934e-3, -0.1666665792, 1});
  return std::fmod(turns, 2) ? -odd * x : odd * x;
}
constexpr float kOverPi = M_1_PI, kPiTail = -1.029176744e-13, kHalfPiTail = -4.371139e-8;
inline float Sin(float x) {
  float turns = std::round(x * kOverPi);
  return Wave(Less(x, turns, 0, 3), turns);
}
inline float Cos(float x) {
  float turns = std::rint(x * kOverPi + 0.5f), rest = Less(x, turns, 0, 1) + kHalfPi;
  rest = Less(rest, turns, 2, 3) - turns * -1.02906232e-13f + kHalfPiTail;
  return Smaller(Larger(Wave(rest, turns), -1), 1);
}
inline float Tan(float x) {
  float turns = std::rint(x * kOverPi), near = Less(x + 0, turns, 0, 1);
  auto from = [&](float pole) {
    float rest = Less(near + pole * kHalfPi, turns, 2, 2) + pole * kHalfPiTail;
    return Less(rest, turns, 3, 3) - turns * kPiTail;
  };
  float t = from(0), above = Polynomial(t * t, {0.06985208316, -6.871157365, 61.20362573}) * t;
  return Kept(above / ((t * t - 24.80489289f) * from(1) * from(-1)));
}

inline float Erf(float x) {
  float t = Smaller(Larger(x, -3.92), 3.92), s = t * t;
  return Kept(
      t *
      Polynomial(s, {0.053443748819, 7.5517016694, 101.62808918, 1393.8061484, 5063.791506,
                     29639.384698}) /
      Polynomial(s, {1, 31.212858877, 398.56963806, 3023.124815, 13243.365831, 26267.224157}));
}

// Only the two pieces that lose digits are the vendor's. The others are within 4 ulp.
inline float Lgamma(float x) {
  int sign;
  if (current->is310p && x < -0x1p31f) return kOutOfRange;  // It floors by way of int32_t.
  if (x < -1 && x != std::floor(x))
    return 1.14472985f - Ln(std::fabs(x * float(std::sin(M_PI * (x - std::round(x)))))) -
           Lgamma(-x);
  if (current->is950 || !(x >= 3 && x < 5.8f)) return lgamma_r(Kept(x), &sign);
  float t = x - 3;
  return t +
         Polynomial(t, {-748.890319824, -12349.7421875, -41061.375, -48310.6640625, -143033.4}) /
             Polynomial(t, {-259.250976562, -10777.1796875, -92685.046875, -206353.578125});
}

inline double Power(Reals& x) {
  if (x.b == 0 || x.a == 1 || (x.a == -1 && std::isinf(x.b))) return 1;
  if (std::isunordered(x.a, x.b))
    return current->is950 ? NAN : x.Unspecified("had a NaN operand, which it compares with NE");
  if (current->is310p && std::fabs(x.b) >= 0x1p31) return kOutOfRange;
  // A2 takes an exponent within 1e-8 of a whole number for that number.
  double fraction = std::fabs(x.b - std::rint(x.b));
  if (x.a < 0 && std::isfinite(x.a) && fraction > (current->is950 ? 0 : 1e-8)) return NAN;
  double size = x.precise ? Kept(std::pow(std::fabs(x.a), x.b)) : Exp(x.b * Ln(std::fabs(x.a)));
  return std::fabs(std::fmod(x.b, 2)) == 1 ? std::copysign(size, x.a) : size;
}

inline float Within(float x, float low, float high, float value) {
  return x < low || x > high ? kOutOfRange : value;
}
inline double Periodic(Reals& x, double (*exact)(double), float (*approximate)(float)) {
  return x.precise || std::isinf(x.a) ? exact(x.a) : Within(x.a, -65504, 65504, approximate(x.a));
}

}  // namespace npu_model::meaning
