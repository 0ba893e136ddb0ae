#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

// This header defines the kinds of op::Unary and op::Binary. A new kind needs an enumerator and a definition
// here, and a case in backend/cpu/kernels/rows.cpp and backend/cuda/kernels/row_ops.cu. The reference back
// end evaluates the definitions, and the shared suite and the self-test try every one of them.
namespace moesaic {

enum class UnaryKind : int { Scale, Sigmoid, Silu, SignedSqrt };
enum class BinaryKind : int { Add, Multiply, SwiGlu, SwiGluOai, SwiGluClamped };

// gpt-oss multiplies the gate by this inside its sigmoid.
inline constexpr double kSwiGluOaiAlpha = 1.702;

inline double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

struct UnaryDefinition {
  UnaryKind kind;
  std::string_view name;
  double (*value)(double x, double parameter);
};

struct BinaryDefinition {
  BinaryKind kind;
  std::string_view name;
  double (*value)(double x, double y, double parameter);
};

inline constexpr std::array kUnaryDefinitions{
    UnaryDefinition{UnaryKind::Scale, "scale", [](double x, double factor) { return x * factor; }},
    UnaryDefinition{UnaryKind::Sigmoid, "sigmoid",
                    [](double x, double /*unused*/) { return 1 / (1 + std::exp(-x)); }},
    UnaryDefinition{UnaryKind::Silu, "silu",
                    [](double x, double /*unused*/) { return x / (1 + std::exp(-x)); }},
    UnaryDefinition{UnaryKind::SignedSqrt, "signed_sqrt",
                    [](double x, double floor) {
                      return x == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(x), floor)), x);
                    }},
};

inline constexpr std::array kBinaryDefinitions{
    BinaryDefinition{BinaryKind::Add, "add", [](double x, double y, double /*unused*/) { return x + y; }},
    BinaryDefinition{BinaryKind::Multiply, "multiply",
                     [](double x, double y, double /*unused*/) { return x * y; }},
    BinaryDefinition{
        BinaryKind::SwiGlu, "swiglu",
        [](double gate, double up, double /*unused*/) { return gate / (1 + std::exp(-gate)) * up; }},
    BinaryDefinition{BinaryKind::SwiGluOai, "swigluoai",
                     [](double gate, double up, double limit) {
                       gate = std::min(gate, limit);
                       return gate / (1 + std::exp(-kSwiGluOaiAlpha * gate)) *
                              (std::clamp(up, -limit, limit) + 1);
                     }},
    BinaryDefinition{BinaryKind::SwiGluClamped, "swiglu_clamped",
                     [](double gate, double up, double limit) {
                       gate = std::min(gate, limit);
                       return gate / (1 + std::exp(-gate)) * std::clamp(up, -limit, limit);
                     }},
};

// The tables may be in any order. A kind without a definition throws std::out_of_range.
inline const UnaryDefinition& definition_of(UnaryKind kind) {
  return kUnaryDefinitions.at(std::ranges::find(kUnaryDefinitions, kind, &UnaryDefinition::kind) -
                              kUnaryDefinitions.begin());
}

inline const BinaryDefinition& definition_of(BinaryKind kind) {
  return kBinaryDefinitions.at(std::ranges::find(kBinaryDefinitions, kind, &BinaryDefinition::kind) -
                               kBinaryDefinitions.begin());
}

}  // namespace moesaic
