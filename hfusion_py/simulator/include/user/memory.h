// Other ways to lay out the unified buffer, to order its use, and to fill it.
#pragma once

namespace AscendC {

enum class Hardware { GM, UB };

template <Hardware = Hardware::UB>
class LocalMemAllocator {
 public:
  uint32_t GetCurAddr() const { return next_; }
  template <typename T>
  LocalTensor<T> Alloc(uint32_t size, NPU_MODEL_SITE) {
    LocalTensor<T> tensor(TPosition::VECCALC, next_, size, site);
    next_ += tensor.Erased().local.bytes;
    return tensor;
  }
  template <typename T, uint32_t size>
  LocalTensor<T> Alloc(NPU_MODEL_SITE) {
    return Alloc<T>(size, site);
  }
  template <TPosition, typename T>
  LocalTensor<T> Alloc(uint32_t size, NPU_MODEL_SITE) {
    return Alloc<T>(size, site);
  }
  template <TPosition, typename T, uint32_t size>
  LocalTensor<T> Alloc(NPU_MODEL_SITE) {
    return Alloc<T>(size, site);
  }

 private:
  uint32_t next_ = 0;
};

template <typename T, TPosition>
bool PopStackBuffer(LocalTensor<T>& tensor, NPU_MODEL_SITE) {
  tensor = LocalTensor<T>(npu_model::Unallocated({"PopStackBuffer", site}));
  return true;
}

template <TPosition, uint32_t = 4>
class TBufPool : public npu_model::Pool {
 public:
  template <typename Queue>
  bool InitBuffer(Queue& queue, uint8_t buffers, uint32_t bytes, NPU_MODEL_SITE) {
    npu_model::Call call{"InitBuffer", site};
    queue.Place(call, buffers, bytes, Take(call, buffers * ((bytes + 31) / 32 * 32)));
    return true;
  }
  template <TPosition position>
  bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, NPU_MODEL_SITE) {
    return InitBuffer(buffer, 1, bytes, site);
  }
  bool InitBufPool(Pool& pool, uint32_t bytes, NPU_MODEL_SITE) {
    return pool.Cover(Take({"InitBufPool", site}, bytes), bytes);
  }
  bool InitBufPool(Pool& pool, uint32_t bytes, Pool& shared, NPU_MODEL_SITE) {
    return pool.Share(shared, bytes, site);
  }
};

// Makes a user's class a TBufPool with its own allocation policy.
#define EXTERN_IMPL_BUFPOOL(Class, position, handles)                   \
 public:                                                                \
  ::npu_model::Pool npuModelPool;                                       \
  uint8_t npuModelBuffers = 0;                                          \
  operator ::npu_model::Pool&() { return npuModelPool; }                \
  void Init() {}                                                        \
  void Reset() { npuModelPool.Reset(), npuModelBuffers = 0; }           \
  void* GetBufHandle(uint8_t) { return this; }                          \
  uint32_t GetCurAddr() { return npuModelPool.next; }                   \
  void SetCurAddr(uint32_t address) {                                   \
    npuModelPool.Take({"SetCurAddr", {}}, address - npuModelPool.next); \
  }                                                                     \
  uint8_t GetCurBufSize() { return npuModelBuffers; }                   \
  void SetCurBufSize(uint8_t buffers) { npuModelBuffers = buffers; }

using MutexID = uint8_t;
struct Mutex {
  template <pipe_t pipe>
  static void Lock(MutexID id, NPU_MODEL_SITE) {
    npu_model::UseMutex({"Mutex::Lock", site}, pipe, id, true);
  }
  template <pipe_t pipe>
  static void Unlock(MutexID id, NPU_MODEL_SITE) {
    npu_model::UseMutex({"Mutex::Unlock", site}, pipe, id, false);
  }
};
inline MutexID AllocMutexID(NPU_MODEL_SITE) { return npu_model::TakeMutex({"AllocMutexID", site}); }
inline void ReleaseMutexID(MutexID id) { npu_model::ReleaseMutex(id); }

template <pipe_t from, pipe_t to>
struct TQueSync {
  void SetFlag(TEventID id, NPU_MODEL_SITE) {
    AscendC::SetFlag<HardEvent(4 * from + to)>(id, site);
  }
  void WaitFlag(TEventID id, NPU_MODEL_SITE) {
    AscendC::WaitFlag<HardEvent(4 * from + to)>(id, site);
  }
};

// Fills global memory, by way of the unallocated UB. Only later stores are ordered after it.
template <typename T>
void InitOutput(GlobalTensor<T> dst, uint64_t size, T value = 0, NPU_MODEL_SITE) {
  LocalTensor<T> filler;
  PopStackBuffer<T, TPosition::LCM>(filler, site);
  uint64_t step = std::min<uint64_t>(filler.GetSize(), 8160 / sizeof(T));
  npu_model::Require({"InitOutput", site}, step > 0, "it needs some unallocated UB");
  // Filling it with what it already holds cannot harm the stores of an earlier call.
  std::vector<double> held(step);
  npu_model::ReadReals({"InitOutput", site}, filler.Erased(), step, held.data(), true);
  if (held != std::vector<double>(step, double(value))) Duplicate(filler, value, step, site);
  int filled = npu_model::TakeEvent({"InitOutput", site}, HardEvent::V_MTE3, false);
  SetFlag<HardEvent::V_MTE3>(filled, site);
  WaitFlag<HardEvent::V_MTE3>(filled, site);
  for (uint64_t done = 0; done < size; done += step)
    DataCopyPad(dst[done], filler,
                DataCopyExtParams(1, std::min(step, size - done) * sizeof(T), 0, 0, 0), site);
  PipeBarrier<PIPE_MTE3>(site);
}
template <typename T>
void Fill(GlobalTensor<T> dst, uint64_t size, T value, NPU_MODEL_SITE) {
  InitOutput(dst, size, value, site);
}
template <typename T>
void InitGlobalMemory(GlobalTensor<T> dst, uint64_t size, T value, NPU_MODEL_SITE) {
  InitOutput(dst, size, value, site);
}

// One axis of a strided window, innermost first. There a burst is `burstLen` blocks; on the other
// axes it is one element. `stride` is the gap between bursts.
struct SliceInfo {
  uint32_t startIndex = 0, endIndex = 0, stride = 0, burstLen = 0, shapeValue = 0;

  static std::vector<uint64_t> Bursts(const SliceInfo* axes, uint32_t rank, uint32_t perBlock) {
    std::vector<uint64_t> starts{0};
    for (uint64_t axis = 0, pitch = 1; axis < rank; pitch *= axes[axis++].shapeValue) {
      const SliceInfo& slice = axes[axis];
      uint64_t step = std::max<uint64_t>(slice.stride + (axis ? 1 : slice.burstLen * perBlock), 1);
      std::vector<uint64_t> outer;
      for (uint64_t i = slice.startIndex; i <= slice.endIndex; i += step)
        for (uint64_t start : starts) outer.push_back(start + i * pitch);
      starts = outer;
    }
    return starts;
  }
};

template <typename Dst, typename Src>
void DataCopy(const Dst& dst, const Src& src, const SliceInfo to[], const SliceInfo from[],
              uint32_t rank = 1, NPU_MODEL_SITE) {
  uint32_t perBlock = 32 / sizeof(typename Dst::PrimType);
  std::vector<uint64_t> written = SliceInfo::Bursts(to, rank, perBlock),
                        read = SliceInfo::Bursts(from, rank, perBlock);
  npu_model::Require({"DataCopy", site},
                     written.size() == read.size() && to->burstLen == from->burstLen,
                     "the two slices differ in size");
  for (size_t i = 0; i < read.size(); ++i)
    DataCopy(dst[written[i]], src[read[i]], from->burstLen * perBlock, site);
}

template <typename T>
class TensorDesc {
 public:
  void SetShapeAddr(uint64_t* sizes) { sizes_ = sizes; }
  uint64_t GetDim() const { return rank_; }
  uint64_t GetIndex() const { return index_; }
  uint64_t GetShape(uint32_t axis) const { return sizes_[axis]; }
  T* GetDataPtr() const { return data_; }
  GlobalTensor<T> GetDataObj() const {
    uint64_t count = 1;
    for (uint64_t axis = 0; axis < rank_; ++axis) count *= sizes_[axis];
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(data_, count);
    return tensor;
  }

 private:
  friend class ListTensorDesc;
  uint64_t *sizes_ = nullptr, rank_ = 0, index_ = 0;
  T* data_ = nullptr;
};

// A list of tensors: the offset of their addresses, their shapes, and then the addresses. A shape
// starts with its rank. The upper half of that word is the tensor's index, or for the first the
// list's length. As on the chip, every tensor is taken to have the rank of the first.
class ListTensorDesc {
 public:
  ListTensorDesc() = default;
  ListTensorDesc(void* list, uint32_t = 0, uint32_t = 0) { Init(list); }
  void Init(void* list, uint32_t = 0, uint32_t = 0) { list_ = static_cast<uint64_t*>(list); }
  uint32_t GetSize() const {
    return list_[1] >> 32 ? list_[1] >> 32 : (list_[0] / 8 - 1) / ShapeWords();
  }
  template <typename T>
  T* GetDataPtr(uint32_t index) const {
    return reinterpret_cast<T*>(list_[list_[0] / 8 + index]);
  }
  template <typename T>
  void GetDesc(TensorDesc<T>& tensor, uint32_t index, NPU_MODEL_SITE) const {
    npu_model::Require({"GetDesc", site}, index < GetSize(), "the list has no such tensor");
    tensor.rank_ = uint32_t(list_[1]), tensor.index_ = index, tensor.data_ = GetDataPtr<T>(index);
    std::copy_n(list_ + 2 + index * ShapeWords(), tensor.rank_, tensor.sizes_);
  }

 private:
  uint64_t ShapeWords() const { return 1 + std::max<uint32_t>(list_[1], 1); }
  uint64_t* list_ = nullptr;
};

}  // namespace AscendC
