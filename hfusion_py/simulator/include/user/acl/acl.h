// The host's runtime calls. Each ends before it returns, so streams and events order nothing.
#pragma once

using aclError = int;
using aclrtStream = void*;
using aclrtContext = void*;
using aclrtEvent = void*;
using aclFloat16 = uint16_t;

constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_ERROR_INVALID_PARAM = 100000,
                   ACL_ERROR_BAD_ALLOC = 200000;
enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY
};
enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE
};

inline aclError aclInit(const char*) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }
inline aclError aclrtSetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtResetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtGetDevice(int32_t* device) { return *device = 0; }
inline aclError aclrtGetDeviceCount(uint32_t* count) { return *count = 1, ACL_SUCCESS; }
inline aclError aclrtSynchronizeDevice() { return ACL_SUCCESS; }
inline const char* aclGetRecentErrMsg() { return nullptr; }

inline aclError aclrtCreateContext(aclrtContext* context, int32_t) {
  return *context = context, ACL_SUCCESS;
}
inline aclError aclrtSetCurrentContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtDestroyContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtCreateStream(aclrtStream* stream) { return *stream = stream, ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtDestroyStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtCreateEvent(aclrtEvent* event) { return *event = event, ACL_SUCCESS; }
inline aclError aclrtRecordEvent(aclrtEvent, aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtStreamWaitEvent(aclrtStream, aclrtEvent) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeEvent(aclrtEvent) { return ACL_SUCCESS; }
inline aclError aclrtDestroyEvent(aclrtEvent) { return ACL_SUCCESS; }

inline aclError aclrtMalloc(void** data, size_t bytes, aclrtMemMallocPolicy, NPU_MODEL_SITE) {
  *data = bytes ? npu_model::DeviceAllocate({"aclrtMalloc", site}, bytes) : nullptr;
  return *data ? ACL_SUCCESS : bytes ? ACL_ERROR_BAD_ALLOC : ACL_ERROR_INVALID_PARAM;
}
inline aclError aclrtFree(void* data, NPU_MODEL_SITE) {
  if (data) npu_model::DeviceFree({"aclrtFree", site}, data);
  return data ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}
inline aclError aclrtMallocHost(void** data, size_t bytes) {
  *data = std::calloc(bytes + 64, 1);
  return *data ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}
inline aclError aclrtFreeHost(void* data) { return std::free(data), ACL_SUCCESS; }

inline aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes,
                            aclrtMemcpyKind kind, NPU_MODEL_SITE) {
  if (bytes > room || !dst || !src) return ACL_ERROR_INVALID_PARAM;
  if (kind & ACL_MEMCPY_HOST_TO_DEVICE)
    npu_model::HostTouches({"aclrtMemcpy", site}, dst, bytes, true);
  if (kind & ACL_MEMCPY_DEVICE_TO_HOST)
    npu_model::HostTouches({"aclrtMemcpy", site}, src, bytes, false);
  std::memmove(dst, src, bytes);
  return ACL_SUCCESS;
}
inline aclError aclrtMemcpyAsync(void* dst, size_t room, const void* src, size_t bytes,
                                 aclrtMemcpyKind kind, aclrtStream, NPU_MODEL_SITE) {
  return aclrtMemcpy(dst, room, src, bytes, kind, site);
}
// The memory may be the host's or the device's.
inline aclError aclrtMemset(void* dst, size_t room, int32_t value, size_t bytes, NPU_MODEL_SITE) {
  if (bytes > room || !dst) return ACL_ERROR_INVALID_PARAM;
  if (npu_model::IsOnDevice(dst)) npu_model::HostTouches({"aclrtMemset", site}, dst, bytes, true);
  std::memset(dst, value, bytes);
  return ACL_SUCCESS;
}
inline aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t bytes, aclrtStream,
                                 NPU_MODEL_SITE) {
  return aclrtMemset(dst, room, value, bytes, site);
}

inline float aclFloat16ToFloat(aclFloat16 bits) { return npu_model::FromBits<half>(bits); }
inline aclFloat16 aclFloatToFloat16(float value) { return npu_model::BitsOf(half(value)); }
