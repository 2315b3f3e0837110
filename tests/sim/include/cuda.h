// The part of CUDA's driver API that gpumicro's host code looks up.
#pragma once

#include "cuda_runtime_api.h"

using CUresult = cudaError_t;
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = struct CUctx_st*;
using CUevent = cudaEvent_t;

enum CUpointer_attribute {
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
};

extern "C" {
CUresult cuCtxGetCurrent(CUcontext*);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuCtxPushCurrent_v2(CUcontext);
CUresult cuCtxPopCurrent_v2(CUcontext*);
CUresult cuCtxGetDevice(CUdevice*);
CUresult cuCtxGetId(CUcontext, unsigned long long*);
CUresult cuCtxSynchronize();
CUresult cuDeviceGetCount(int*);
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active);
CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice);
CUresult cuEventQuery(CUevent);
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute*, void** values, CUdeviceptr);
CUresult cuStreamGetCtx(cudaStream_t, CUcontext*);
}
