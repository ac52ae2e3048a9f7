#include "../op_kernel/blend_tiling.h"
#include "log/log.h"
#include "op_host/tiling_base_util.h"
#include "util/math_util.h"

namespace optiling {
struct Chip {
    uint32_t cores;
};

static ge::graphStatus Parse(gert::TilingParseContext* context)
{
    platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    context->GetCompiledInfo<Chip>()->cores = platform.GetCoreNumAiv();
    return ge::GRAPH_SUCCESS;
}

static ge::graphStatus InferShape(gert::InferShapeContext* context)
{
    int64_t rows = *context->GetRequiredInputTensor(2)->GetData<int64_t>();
    *context->GetOutputShape(0) = {rows, context->GetInputShape(0)->GetShapeSize() / rows};  // divides
    return ge::GRAPH_SUCCESS;
}

static ge::graphStatus Tiling(gert::TilingContext* context)
{
    const std::string mode = context->GetAttrs()->GetStr(1);
    const int64_t size = context->GetOutputShape(0)->GetStorageShape().GetShapeSize();
    OP_CHECK_IF(size % 64, OP_LOGE(context, "%ld 不是 64 的倍数", size), return ge::GRAPH_FAILED);  // refuses
    if (mode == "peeks") {
        return *context->GetRequiredInputTensor(3)->GetData<int32_t>();  // peeks
    }
    if (mode == "throws") {
        throw std::runtime_error("no plan");
    }
    BlendData& data = *context->GetTilingData<BlendData>();
    data = {*context->GetAttrs()->GetFloat(0), 0, mode == "skips"};
    const auto* terms = context->GetAttrs()->GetListInt(2);
    for (size_t i = 0; i < terms->GetSize(); ++i) {
        data.term += terms->GetData()[i];
    }
    const int64_t cores = context->GetCompileInfo<Chip>()->cores;
    context->SetBlockDim(mode == "idles" ? 0 : std::min(cores, Ops::Base::CeilDiv<int64_t>(size, 64)));
    const size_t reserved = mode == "forgets" ? 0 : Ops::Base::GetWorkspaceSize(context);
    context->GetWorkspaceSizes(1)[0] = reserved + (mode == "cramps" ? 32 : 4 * size);
    const uint32_t type = context->GetDynamicInputDesc(0, 0)->GetDataType();
    // As through aclnn, an absent input has a null shape in its own place.
    const bool hasBias = context->GetInputShape(context->GetIrInputInstanceInfo(0)->GetInstanceNum());
    ASCENDC_TPL_SEL_PARAM(context, type, mode == "unlisted" ? 65 : mode == "unbuilt" ? 17 : 64, hasBias);
    return ge::GRAPH_SUCCESS;
}

IMPL_OP_INFERSHAPE(Blend).InferShape(InferShape);
IMPL_OP_OPTILING(Blend).Tiling(Tiling).TilingParse<Chip>(Parse);
}  // namespace optiling
