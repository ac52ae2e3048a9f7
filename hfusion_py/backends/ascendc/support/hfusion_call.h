// A call's arguments and results, as the tiling function sees them under any framework.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace hfusion {

enum class DType : int64_t { I1, I8, I16, I32, I64, UI8, UI16, UI32, UI64, F16, BF16, F32, OTHER };

constexpr int64_t MOST_RANK = 25;

struct TensorInfo {
    DType dtype;
    int64_t rank;
    int64_t shape[MOST_RANK];
};

template <typename T>
struct List {
    const T* items;
    int64_t length;

    // A negative index counts from the end.
    T operator[](int64_t index) const
    {
        return index < -length || index >= length ? T{} : items[index < 0 ? index + length : index];
    }
};

template <typename T>
struct Optional {
    bool isGiven;
    T value;
};

template <int64_t most>
struct ResultList {
    TensorInfo items[most];
    int64_t length;
};

constexpr int64_t ANY = -1;

inline bool Matches(const TensorInfo& tensor, DType dtype, std::initializer_list<int64_t> shape)
{
    bool matches = tensor.dtype == dtype && tensor.rank == static_cast<int64_t>(shape.size());
    const int64_t* size = tensor.shape;
    for (const int64_t wanted : shape) {
        matches = matches && (wanted == ANY ? *size >= 0 : *size == wanted);
        ++size;
    }
    return matches;
}

inline bool MatchesRanks(const TensorInfo& tensor, DType dtype, int64_t least, int64_t most)
{
    bool matches = tensor.dtype == dtype && least <= tensor.rank && tensor.rank <= most;
    for (int64_t axis = 0; axis < tensor.rank; ++axis) {
        matches = matches && tensor.shape[axis] >= 0;
    }
    return matches;
}

// Whether a variant's size checks found nothing. The first fault of a call is the one to report.
inline bool Passes(const char* found, const char*& fault)
{
    fault = fault != nullptr ? fault : found;
    return found == nullptr;
}

inline void SetShape(TensorInfo& tensor, std::initializer_list<int64_t> shape)
{
    tensor.rank = 0;
    for (const int64_t size : shape) {
        tensor.shape[tensor.rank++] = size;
    }
}

inline void CopyShape(TensorInfo& tensor, const TensorInfo& source)
{
    for (tensor.rank = 0; tensor.rank < source.rank; ++tensor.rank) {
        tensor.shape[tensor.rank] = source.shape[tensor.rank];
    }
}

// Whether so many bits hold the number, as signed or as unsigned.
inline bool FitsBits(int64_t number, int64_t bits)
{
    return number >= -(int64_t{1} << (bits - 1)) && number < int64_t{1} << bits;
}

inline List<int64_t> ShapeOf(const TensorInfo& tensor) { return {tensor.shape, tensor.rank}; }

// The product of its sizes, but for the last `leftOut`.
inline int64_t ElementsOf(const TensorInfo& tensor, int64_t leftOut = 0)
{
    int64_t count = 1;
    for (int64_t axis = 0; axis < tensor.rank - leftOut; ++axis) {
        count *= tensor.shape[axis];
    }
    return count;
}

template <typename T>
bool AreEqual(const List<T>& a, const List<T>& b)
{
    bool isEqual = a.length == b.length;
    for (int64_t index = 0; isEqual && index < a.length; ++index) {
        isEqual = a[index] == b[index];
    }
    return isEqual;
}

template <typename T>
struct Same {
    using Type = T;
};

template <typename T>
bool Equals(const List<T>& list, std::initializer_list<typename Same<T>::Type> wanted)
{
    return AreEqual(list, List<T>{wanted.begin(), static_cast<int64_t>(wanted.size())});
}

template <typename T>
T MinOf(T a, T b) { return b < a ? b : a; }

template <typename T>
T MaxOf(T a, T b) { return b > a ? b : a; }

inline int64_t IntegerPower(int64_t a, int64_t b) { return b == 0 ? 1 : a * IntegerPower(a, b - 1); }

// As in Python, a remainder has the sign of the divisor.
inline int64_t Modulo(int64_t a, int64_t b)
{
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline int64_t FloorQuotient(int64_t a, int64_t b) { return b == 0 ? 0 : (a - Modulo(a, b)) / b; }

// As in Python, a remainder has the sign of the divisor.
inline double RealModulo(double a, double b)
{
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline double RealFloorQuotient(double a, double b) { return std::nearbyint((a - RealModulo(a, b)) / b); }

}  // namespace hfusion
